//! Where alerts are sent. A webhook's URL is a credential, so no message repeats one.

use super::{Fault, Group, Written, check_name};
use serde::{Deserialize, Serialize};
use std::fmt;
use url::Url;

pub const MAX_TARGETS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Slack,
    Dingtalk,
    Feishu,
    Wecom,
    Alertmanager,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Warning,
    /// Worth waking someone for.
    Page,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Target {
    /// As it was given, or else the URL's host.
    pub name: String,
    pub url: Url,
    pub format: Format,
    pub secret: Option<String>,
    /// It gets only the alerts of these groups, if any are named.
    pub groups: Vec<String>,
    /// The least that it gets.
    pub severity: Severity,
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Target({})", self.name)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenTarget {
    name: Option<String>,
    url: Option<String>,
    format: Option<Format>,
    secret: Option<String>,
    groups: Option<Written>,
    #[serde(default)]
    severity: Severity,
}

impl WrittenTarget {
    pub fn check(&self, groups: &[Group], earlier: &[Target]) -> Result<Target, Fault> {
        if earlier.len() == MAX_TARGETS {
            return Err(Fault::new("url", "there are over 50 targets", "use an Alertmanager"));
        }
        let follow = |field, text: &Option<String>| {
            let secret = text.as_deref().map(super::secret::follow_reference).transpose();
            secret.map_err(|cause| Fault::new(field, cause, "provide it, or write the value here"))
        };
        let mut url =
            follow("url", &self.url)?.as_deref().and_then(parse_web_url).ok_or_else(|| {
                Fault::new("url", "it has no valid url", "write url = \"https://HOST/PATH\"")
            })?;
        let host = url.host_str().unwrap_or_default().to_string();
        let format = self.format.unwrap_or(match host.as_str() {
            "hooks.slack.com" => Format::Slack,
            "oapi.dingtalk.com" => Format::Dingtalk,
            "open.feishu.cn" | "open.larksuite.com" => Format::Feishu,
            "qyapi.weixin.qq.com" => Format::Wecom,
            _ => Format::Json,
        });
        if format == Format::Alertmanager && !url.path().contains("/api/") {
            url.set_path(&format!("{}/api/v2/alerts", url.path().trim_end_matches('/')));
        }
        let secret = follow("secret", &self.secret)?;
        let secret = secret.as_deref().map(str::trim).filter(|secret| !secret.is_empty());
        if secret.is_some() && matches!(format, Format::Slack | Format::Wecom) {
            let help = "take it out: the URL is the only credential";
            return Err(Fault::new("secret", "this service takes no secret", help));
        }
        let routed = self.groups.as_ref().map(|names| names.items("groups")).transpose()?;
        let routed = routed.unwrap_or_default();
        if let Some(name) = routed.iter().find(|name| !groups.iter().any(|g| g.name == **name)) {
            let complaint = format!("there is no group called {name:?}");
            return Err(Fault::new("groups", complaint, "use the name of a [[group]]"));
        }
        let is_free = |name: &String| earlier.iter().all(|target| target.name != *name);
        self.name.as_deref().map(check_name).transpose()?;
        let name = self.name.clone().or_else(|| {
            let numbered = (2..).map(|number| format!("{host}-{number}"));
            [host.clone()].into_iter().chain(numbered).find(is_free)
        });
        let name = name.filter(is_free).ok_or_else(Fault::name_taken)?;
        let (secret, severity) = (secret.map(String::from), self.severity);
        Ok(Target { name, url, format, secret, groups: routed, severity })
    }
}

pub fn parse_web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
