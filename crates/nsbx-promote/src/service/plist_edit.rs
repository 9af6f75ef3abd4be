//! Changing one value of a property list, and as little else as possible.

use std::io::Cursor;

use nsbx_core::{Error, Reason, Result};
use plist::{Dictionary, Value};

use super::BinarySetting;

pub(super) fn parse(bytes: &[u8]) -> Result<Dictionary> {
    plist::from_reader(Cursor::new(bytes)).map_err(|cause| uneditable().caused_by(cause))
}

pub(super) fn as_xml(keys: Dictionary) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let written = Value::from(keys).to_writer_xml(&mut bytes);
    written.map(|()| bytes).map_err(|cause| uneditable().caused_by(cause))
}

pub(super) fn definition_for(
    bytes: &[u8],
    setting: BinarySetting<'_>,
    binary: &str,
) -> Result<Vec<u8>> {
    let mut wanted = parse(bytes)?;
    *value_at(&mut wanted, setting).ok_or_else(uneditable)? = binary.into();
    if bytes.starts_with(b"bplist") {
        let mut edited = Vec::new();
        let written = Value::from(wanted).to_writer_binary(&mut edited);
        return written.map(|()| edited).map_err(|cause| uneditable().caused_by(cause));
    }

    // Each string is replaced in turn and the result is parsed, so comments and entities do no
    // harm.
    let text = str::from_utf8(bytes).map_err(|cause| uneditable().caused_by(cause))?;
    let escaped = binary.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let edits = text.match_indices("<string>").filter_map(|(start, tag)| {
        let (head, rest) = text.split_at(start + tag.len());
        Some([head, &escaped, &rest[rest.find("</string>")?..]].concat().into_bytes())
    });
    let mut versions = [bytes.to_vec()].into_iter().chain(edits);
    versions.find(|version| parse(version).is_ok_and(|keys| keys == wanted)).ok_or_else(uneditable)
}

fn value_at<'a>(keys: &'a mut Dictionary, setting: BinarySetting<'_>) -> Option<&'a mut Value> {
    match setting {
        BinarySetting::Variable(name) => {
            keys.get_mut("EnvironmentVariables")?.as_dictionary_mut()?.get_mut(name)
        }
        BinarySetting::Program if keys.contains_key("Program") => keys.get_mut("Program"),
        BinarySetting::Program => keys.get_mut("ProgramArguments")?.as_array_mut()?.first_mut(),
        BinarySetting::Argument(at) => {
            keys.get_mut("ProgramArguments")?.as_array_mut()?.get_mut(at + 1)
        }
    }
}

fn uneditable() -> Error {
    Error::refusal(
        "cannot change the binary in live's plist",
        "convert it with `plutil -convert xml1`, and check that it names the binary",
    )
    .because(Reason::Job)
}

#[cfg(test)]
mod tests {
    use super::*;

    const XML: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>
  <!-- was <key>BIN</key><string>/old</string> -->
  <key>ProgramArguments</key> <array><string>/old</string></array>
  <key>EnvironmentVariables</key><dict><key>BIN</key>\t<string>/o&#108;d</string></dict>
</dict></plist>";

    #[test]
    fn only_the_value_changes_in_xml() {
        let edited =
            definition_for(XML.as_bytes(), BinarySetting::Variable("BIN"), "/a&b <c>").unwrap();
        assert_eq!(edited, XML.replace("/o&#108;d", "/a&amp;b &lt;c&gt;").as_bytes());
        let edited = definition_for(XML.as_bytes(), BinarySetting::Program, "/new").unwrap();
        assert_eq!(edited, XML.replace("<array><string>/old", "<array><string>/new").as_bytes());
    }

    #[test]
    fn a_binary_plist_stays_binary() {
        let mut bytes = Vec::new();
        Value::from(parse(XML.as_bytes()).unwrap()).to_writer_binary(&mut bytes).unwrap();
        let edited = definition_for(&bytes, BinarySetting::Variable("BIN"), "/new").unwrap();
        assert!(edited.starts_with(b"bplist"));
        let expected = XML.replace("/o&#108;d", "/new");
        assert_eq!(parse(&edited).unwrap(), parse(expected.as_bytes()).unwrap());
    }
}
