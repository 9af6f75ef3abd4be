//! A process's arguments and variables as macOS lays them out. It is tested on every platform.

/// The area has the number of arguments, the program's path padded with zeros, the arguments and
/// then the variables, each ended by a zero. An empty string comes before the loader's own notes.
pub(super) fn parse(area: &[u8]) -> Option<(Vec<String>, Vec<String>)> {
    let (count, strings) = area.split_first_chunk()?;
    let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
    let strings = strings.split(|byte| *byte == 0).skip(1).skip_while(|text| text.is_empty());
    let mut strings = strings.map(|text| String::from_utf8_lossy(text).into_owned());
    let words = strings.by_ref().take(count).collect();
    Some((words, strings.take_while(|text| !text.is_empty()).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(count: i32, strings: &str) -> Option<[String; 2]> {
        let (words, variables) = parse(&[&count.to_ne_bytes(), strings.as_bytes()].concat())?;
        Some([words.join("|"), variables.join("|")])
    }

    #[test]
    fn arguments_are_told_from_variables_by_their_number() {
        let whole = "/bin/d\0\0d\0\0A=é\0B=1\0C=\0\0\0ptr_munge=\0";
        assert_eq!(parsed(3, whole).unwrap(), ["d||A=é", "B=1|C="]);
        // The area of a system program ends after its arguments.
        assert_eq!(parsed(2, "/bin/sleep\0\0\0sleep\0-x\0").unwrap(), ["sleep|-x", ""]);
        assert_eq!((parsed(-1, whole), parse(b"\x01")), (None, None));
    }
}
