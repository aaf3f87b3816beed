//! Which callers a rule is for: by address, by name, by user, or as the tables show one.

use ipnet::IpNet;
use std::{fmt, net::IpAddr, str::FromStr};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientPattern {
    spelling: String,
    pub network: Option<IpNet>,
    /// A glob, and which of a caller's names it is for.
    pub named: Option<(Naming, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Naming {
    Name,
    User,
    /// The client's name, its user or its library.
    Any,
}

impl FromStr for ClientPattern {
    type Err = (String, &'static str);

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write an address or a network without a port, such as \"10.0.0.0/8\", or \"name:checkout*\" or \"user:batch\"";
        let text = text.trim();
        let (who, address) = match text.rsplit_once('@') {
            Some((who, address)) if looks_like_address(address) => (Some(who), Some(address)),
            _ if looks_like_address(text) => (None, Some(text)),
            _ => (Some(text), None),
        };
        let network = address.map(|address| {
            let network = address.parse().or_else(|_| address.parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| (format!("{address:?} is not an address or a network"), HELP))
        });
        let named = who.map(|who| match who.split_once(':') {
            Some(("name", glob)) => (Naming::Name, glob.to_string()),
            Some(("user", glob)) => (Naming::User, glob.to_string()),
            _ => (Naming::Any, who.to_string()),
        });
        if named.as_ref().is_some_and(|(_, glob)| glob.is_empty() || glob.contains(' ')) {
            return Err((format!("no client can be called {text:?}"), HELP));
        }
        Ok(Self { spelling: text.into(), network: network.transpose()?, named })
    }
}

/// Also true of a mistyped one, which would otherwise pass for a name and never match.
fn looks_like_address(text: &str) -> bool {
    let is_made_of = |symbols: &str, is_digit: fn(&char) -> bool| {
        text.chars().all(|character| is_digit(&character) || symbols.contains(character))
    };
    (text.contains('.') && is_made_of(".:/*", char::is_ascii_digit))
        || (text.matches(':').count() > 1 && is_made_of(".:/[]", char::is_ascii_hexdigit))
}

impl fmt::Display for ClientPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spelling)
    }
}
