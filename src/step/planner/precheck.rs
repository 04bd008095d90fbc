//! Finds the mistakes in the steps that can be found before the input's columns are known.

use super::place;
use crate::definition::{Dedup, Definition, Keep, OutputMode, Span, Step};
use crate::error::{Error, Result};
use crate::sql::Dialect;
use crate::step::check;

pub fn precheck(definition: &Definition) -> Result<()> {
    let dialect = Dialect::for_conditions(definition);
    let mut folds = false;
    for (position, step) in definition.steps.iter().enumerate() {
        let checked = match step {
            Step::Filter(text) => dialect.check_syntax(text),
            Step::Derive(columns) => columns.values().try_for_each(|text| dialect.check_syntax(text)),
            Step::Check(rules) if folds && rules.max_error_rate.is_some() => {
                Err(Error::invalid("`max_error_rate` fails a file, so it must come before rows are folded"))
            }
            Step::Check(rules) => check::precheck(rules, dialect),
            Step::Dedup(dedup) => precheck_dedup(dedup, definition),
            Step::Aggregate(aggregate) if aggregate.window.is_none() && aggregate.slide.is_some() => {
                Err(Error::invalid("`slide` needs `window`"))
            }
            Step::Aggregate(aggregate) => precheck_fold(aggregate.window, definition),
            Step::History(_) => precheck_history(definition),
            Step::Lookup(lookup) if lookup.keys.is_empty() => {
                Err(Error::invalid("name at least one pair, such as `{customer_id: id}`").at("keys"))
            }
            Step::Mask(_) if folds => Err(Error::invalid(
                "`aggregate`, `history` and `keep: latest` store values in the checkpoint, so `mask` must come before them",
            )),
            Step::Mask(_) | Step::Lookup(_) | Step::Select(_) | Step::Fill(_) | Step::Flatten(_) => Ok(()),
        };
        checked.map_err(|error| error.at(place(position, step)))?;
        folds |= step.folds();
    }
    crate::step::MaskKey::of(definition)?;
    if definition.output_mode == OutputMode::Complete && !folds {
        return Err(
            Error::invalid("`complete` needs an `aggregate` or `keep: latest` step; use `append`").at("output_mode")
        );
    }
    Ok(())
}

fn precheck_dedup(dedup: &Dedup, definition: &Definition) -> Result<()> {
    let for_latest =
        [("by", dedup.by.is_some()), ("window", dedup.window.is_some()), ("delete_when", dedup.delete_when.is_some())];
    match (dedup.keep, for_latest.iter().find(|(_, is_given)| *is_given)) {
        (Keep::First, Some((option, _))) => Err(Error::invalid(format!("`{option}` needs `keep: latest`"))),
        (Keep::First, None) if dedup.within_watermark => needs_watermark(definition, "`within_watermark` needs"),
        (Keep::First, None) => Ok(()),
        (Keep::Latest, _) if dedup.within_watermark => {
            Err(Error::invalid("`keep: latest` forgets by `window`, not `within_watermark`"))
        }
        (Keep::Latest, _) if dedup.by.as_ref().is_none_or(|by| by.is_empty()) => {
            needs_watermark(definition, "`keep: latest` needs `by`, or")?;
            precheck_fold(dedup.window, definition)
        }
        (Keep::Latest, _) => precheck_fold(dedup.window, definition),
    }
}

fn precheck_history(definition: &Definition) -> Result<()> {
    if definition.output_mode != OutputMode::Update {
        return Err(Error::invalid("a version changes when it ends, so `history` needs `output_mode: update`"));
    }
    if definition.files().is_some_and(|files| files.snapshot && files.latest_first) {
        return Err(Error::invalid("snapshots apply oldest first, so leave `latest_first` out"));
    }
    Ok(())
}

fn precheck_fold(window: Option<Span>, definition: &Definition) -> Result<()> {
    match window {
        Some(_) => needs_watermark(definition, "`window` needs"),
        None if definition.output_mode == OutputMode::Append && !definition.is_snapshot() => Err(Error::invalid(
            "without `window` a result is never final, so `append` cannot serve it; set `output_mode` to `update` or `complete`",
        )),
        None => Ok(()),
    }
}

fn needs_watermark(definition: &Definition, what: &str) -> Result<()> {
    if definition.watermark.is_none() {
        return Err(Error::invalid(format!("{what} a `watermark`, such as {{column: event_time, delay: 10m}}")));
    }
    Ok(())
}
