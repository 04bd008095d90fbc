//! Suggests patterns for a date whose day and month could be either way round.

use crate::value::pattern::DatePatterns;

/// Returns the pattern with the day first and the one with the month first, if they read the value.
pub fn patterns_for(value: &str) -> Option<[String; 2]> {
    let patterns = [["d", "M"], ["M", "d"]].map(|order| pattern_for(value, order));
    let reads_it = |pattern: &String| {
        DatePatterns::compile(std::slice::from_ref(pattern)).is_ok_and(|found| found.parse(value).is_some())
    };
    patterns.iter().all(reads_it).then_some(patterns)
}

fn pattern_for(value: &str, order: [&str; 2]) -> String {
    let is_half_of_day = |word: &str| word.eq_ignore_ascii_case("am") || word.eq_ignore_ascii_case("pm");
    let same_kind =
        |a: &char, b: &char| (a.is_ascii_digit() && b.is_ascii_digit()) || (a.is_alphabetic() && b.is_alphabetic());
    let characters = Vec::from_iter(value.chars());
    let parts = Vec::from_iter(characters.chunk_by(same_kind).map(String::from_iter));
    let hour = if parts.iter().any(|part| is_half_of_day(part)) { "h" } else { "H" };
    let (mut pattern, mut numbers) = (String::new(), 0);
    for (at, part) in parts.iter().enumerate() {
        let is_number = part.starts_with(|first: char| first.is_ascii_digit());
        match (numbers, part.as_str()) {
            (0 | 1, _) if is_number => pattern += order[numbers],
            (2, _) if is_number => pattern += &"y".repeat(part.len()),
            (3..=5, _) if is_number => pattern += [hour, "mm", "ss"][numbers - 3],
            _ if is_number => pattern += &"S".repeat(part.len()),
            (_, "+" | "-" | "Z") if numbers >= 5 => {
                return pattern + if parts[at..].concat().len() == 5 { "XX" } else { "XXX" };
            }
            (_, word) if is_half_of_day(word) => pattern += "a",
            (_, word) if word.starts_with(char::is_alphabetic) => pattern += &format!("'{word}'"),
            (_, mark) => pattern += mark,
        }
        numbers += usize::from(is_number);
    }
    pattern
}

#[test]
fn a_suggestion_has_every_part_of_the_value() {
    for (value, day_first) in [
        ("10/1/2015 00:00:02", "d/M/yyyy H:mm:ss"),
        ("01-02-15", "d-M-yy"),
        ("1/2/2015 3:04 PM", "d/M/yyyy h:mm a"),
        ("01.02.2015T03:04:05.678+01:00", "d.M.yyyy'T'H:mm:ss.SSSXXX"),
    ] {
        assert_eq!(patterns_for(value).unwrap()[0], day_first);
    }
}
