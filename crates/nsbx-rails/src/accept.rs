//! Differences that the user has declared to be intended.

use nsbx_core::{Error, ErrorKind, Profile, Result};

use crate::checks::{self, content, retrieval};

/// Each is `RAIL` or `RAIL:PART`, where a part is a probe or a field.
pub(crate) struct Accepted(Vec<String>);

impl Accepted {
    pub(crate) fn parse(typed: &[String], rails: &[&str], profile: &Profile) -> Result<Self> {
        for entry in typed {
            let (rail, part) =
                entry.split_once(':').map_or((&**entry, None), |(r, p)| (r, Some(p)));
            checks::require_known(rail, rails, "check", ErrorKind::Usage)?;
            let (noun, parts) = parts_of(rail, profile)?;
            let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
            part.iter()
                .try_for_each(|p| checks::require_known(p, &parts, noun, ErrorKind::Usage))?;
        }
        Ok(Self(typed.to_vec()))
    }

    pub(crate) fn covers(&self, rail: &str, part: &str) -> bool {
        self.0.iter().any(|entry| entry == rail || entry.split_once(':') == Some((rail, part)))
    }
}

fn parts_of(rail: &str, profile: &Profile) -> Result<(&'static str, Vec<String>)> {
    let spec = profile.spec();
    match rail {
        retrieval::NAME => Ok(("probe", spec.checks.probes.clone())),
        content::NAME => {
            Ok(("field", spec.api.fetch.fields.iter().map(|f| f.to_string()).collect()))
        }
        _ => Err(Error::new(ErrorKind::Usage, format!("a failure of {rail} cannot be accepted"))
            .with_hint(format!(
                "only {}[:PROBE] and {}[:FIELD] can",
                retrieval::NAME,
                content::NAME
            ))),
    }
}
