//! Where a value is in a JSON reply: `hits[].id`, `kvs[0]`, or nothing for the whole reply.

use std::fmt;
use std::io::{BufReader, Read};
use std::ops::ControlFlow;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    Key(String),
    Index(usize),
    Each,
}

/// A path into a JSON value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Selector {
    text: String,
    steps: Vec<Step>,
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut steps = Vec::new();
        for part in text.split('.') {
            let mut pieces = part.split('[');
            steps.extend(pieces.next().filter(|key| !key.is_empty()).map(|k| Step::Key(k.into())));
            for piece in pieces {
                steps.push(match piece.strip_suffix(']').map(|index| (index, index.parse())) {
                    Some(("", _)) => Step::Each,
                    Some((_, Ok(index))) => Step::Index(index),
                    _ => {
                        return Err(format!("{text:?} is not a path like `hits[].id` or `a[0].b`"));
                    }
                });
            }
        }
        Ok(Self { text, steps })
    }
}

impl Selector {
    /// Whether the path is empty.
    pub fn is_whole_reply(&self) -> bool {
        self.steps.is_empty()
    }

    /// Every value at the path, or `None` if the reply has another shape. An empty list has the
    /// right shape.
    pub fn all<'a>(&self, reply: &'a Value) -> Option<Vec<&'a Value>> {
        self.steps.iter().try_fold(vec![reply], |values, step| {
            let mut found = Vec::new();
            for value in values {
                match step {
                    Step::Key(key) => found.push(value.get(key)?),
                    Step::Index(index) => found.push(value.get(index)?),
                    Step::Each => found.extend(value.as_array()?),
                }
            }
            Some(found)
        })
    }

    /// The first value at the path.
    pub fn first<'a>(&self, reply: &'a Value) -> Option<&'a Value> {
        self.all(reply)?.into_iter().next()
    }

    /// Visits the values at the path as they arrive, keeping nothing else of the reply.
    pub(super) fn scan(
        &self,
        reply: impl Read,
        mut visit: impl FnMut(Value) -> ControlFlow<()>,
    ) -> serde_json::Result<()> {
        let mut stopped = false;
        let mut visit = |value: Value| {
            stopped = visit(value).is_break();
            stopped
        };
        let mut source = serde_json::Deserializer::from_reader(BufReader::new(reply));
        let scanned = Scan { steps: &self.steps, visit: &mut visit }.deserialize(&mut source);
        if stopped { Ok(()) } else { scanned }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

struct Scan<'a> {
    steps: &'a [Step],
    /// Returns true to stop.
    visit: &'a mut dyn FnMut(Value) -> bool,
}

impl Scan<'_> {
    fn deeper(&mut self) -> Scan<'_> {
        Scan { steps: &self.steps[1..], visit: self.visit }
    }
}

impl<'de> DeserializeSeed<'de> for Scan<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        match self.steps.first() {
            Some(Step::Key(_)) => source.deserialize_map(self),
            Some(_) => source.deserialize_seq(self),
            None => match (self.visit)(Value::deserialize(source)?) {
                true => Err(de::Error::custom("stopped")),
                false => Ok(()),
            },
        }
    }
}

impl<'de> Visitor<'de> for Scan<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.steps.first() {
            Some(Step::Key(key)) => write!(f, "an object with `{key}`"),
            _ => f.write_str("a list"),
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key()? {
            if self.steps[0] == Step::Key(key) {
                map.next_value_seed(self.deeper())?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        for index in 0.. {
            let item = if [Step::Each, Step::Index(index)].contains(&self.steps[0]) {
                items.next_element_seed(self.deeper())?
            } else {
                items.next_element::<IgnoredAny>()?.map(drop)
            };
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selector(text: &str) -> Selector {
        Selector::try_from(text.to_owned()).unwrap()
    }

    #[test]
    fn an_empty_list_differs_from_a_reply_of_another_shape() {
        let ids = selector("hits[].id");
        assert_eq!(ids.all(&json!({"hits": [{"id": 1}, {"id": "b"}]})).unwrap().len(), 2);
        assert_eq!(ids.all(&json!({"hits": []})), Some(vec![]));
        assert_eq!(ids.all(&json!({"results": []})), None);
        assert_eq!(selector("[1].a").first(&json!([0, {"a": 7}])), Some(&json!(7)));
    }

    #[test]
    fn a_scan_passes_over_invalid_text_and_can_stop_early() {
        let reply = b"[{\"text\":\"\xff\",\"id\":\"a\"},{\"id\":2},{\"id\":";
        let mut seen = Vec::new();
        let scanned = selector("[].id").scan(&reply[..], |id| {
            seen.push(id);
            if seen.len() == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        assert!(scanned.is_ok());
        assert_eq!(seen, [json!("a"), json!(2)]);
        assert!(selector("[].id").scan(&reply[..], |_| ControlFlow::Continue(())).is_err());
    }
}
