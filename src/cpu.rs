//! Lets a portable binary use newer instructions, such as AVX2, when the processor that runs it has them.

/// Runs `work` with AVX2 and related instructions enabled, if the processor has them. Only code that is inlined into
/// this call is compiled that way, so mark `work` and its hot callees `#[inline(always)]`.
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
            // SAFETY: the condition above has checked every feature that `with_avx2` enables.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}
