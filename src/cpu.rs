//! Lets a portable binary use the instructions of the processor that it finds.

/// Runs `work` as compiled for this processor. Only what is inlined into it gains, so mark it `#[inline(always)]`.
#[inline(always)]
pub fn tuned<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }

        if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt") {
            // SAFETY: the processor has each feature.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}
