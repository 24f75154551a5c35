//! Finds the name that a misspelt one was meant to be.

/// The first of the nearest candidates, if it is near enough to be a slip of the fingers.
pub(super) fn nearest<S: AsRef<str>>(
    given: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<S> {
    let given = given.to_ascii_lowercase();
    let tolerance = (given.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(given.len()) <= tolerance)
        .map(|name| (strsim::osa_distance(&given, &name.as_ref().to_ascii_lowercase()), name))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, name)| name)
}

/// "; did you mean NAME?" to end a message with, or nothing.
pub fn hint<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(given, candidates).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}
