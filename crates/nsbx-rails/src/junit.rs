//! A validation as JUnit XML.

use quick_xml::escape::escape;

use crate::{CheckResult, Validation, Verdict};

impl Validation {
    /// A JUnit report with one test case for each check. An inconclusive check is an `<error>`.
    pub fn to_junit(&self) -> String {
        let count = |verdict| self.checks.iter().filter(|c| c.outcome.verdict == verdict).count();
        let suite = text(&format!("nsbx.{}", self.name));
        let cases: String = self.checks.iter().map(|check| case(&suite, check)).collect();
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite \
             name=\"{suite}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n{cases}  \
             </testsuite>\n</testsuites>\n",
            self.checks.len(),
            count(Verdict::Fail),
            count(Verdict::Inconclusive),
            count(Verdict::Skipped),
        )
    }
}

fn case(suite: &str, CheckResult { name, outcome }: &CheckResult) -> String {
    let (measured, evidence) = (text(&outcome.measured), text(&outcome.evidence.join("\n")));
    let element = |tag| format!("<{tag} message=\"{measured}\">{evidence}</{tag}>");
    let body = match outcome.verdict {
        Verdict::Pass => format!("<system-out>{measured}</system-out>"),
        Verdict::Fail => element("failure"),
        Verdict::Inconclusive => element("error"),
        Verdict::Skipped => element("skipped"),
    };
    format!("    <testcase classname=\"{suite}\" name=\"{}\">{body}</testcase>\n", text(name))
}

/// A daemon's log can hold characters that XML has no way to write.
fn text(raw: &str) -> String {
    let is_barred = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    escape(raw.replace(is_barred, " ")).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_stays_text() {
        assert_eq!(super::text("</a> & \"b\"\u{1b}\0\n"), "&lt;/a&gt; &amp; &quot;b&quot;  \n");
    }
}
