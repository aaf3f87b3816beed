//! A whole reply as a tree, for the few that are edited or made here. What is not touched is
//! written back as it came, in either protocol.

use super::{Token, Tokens, parse_integer};

/// Twice as deep as any reply that is edited.
const MAX_DEPTH: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// With its marker, and without its end.
    Line(Vec<u8>),
    String(Vec<u8>),
    /// An aggregate and its marker. A map's names and values come in turn.
    List(u8, Vec<Value>),
}

impl Value {
    pub fn parse(reply: &[u8]) -> Option<Self> {
        Self::read(&mut Tokens(reply), MAX_DEPTH)
    }

    fn read(tokens: &mut Tokens, depth: usize) -> Option<Self> {
        Some(match tokens.next()? {
            Token::String(string) => Self::String(string.into()),
            Token::Line([marker @ (b'*' | b'%' | b'~'), count @ ..]) if count != b"-1" => {
                let len = parse_integer(count)?.checked_mul(1 + i64::from(*marker == b'%'))?;
                let items = (0..len).map(|_| Self::read(tokens, depth.checked_sub(1)?));
                Self::List(*marker, items.collect::<Option<_>>()?)
            }
            Token::Line(line) => Self::Line(line.into()),
        })
    }

    pub fn text(text: impl ToString) -> Self {
        Self::String(text.to_string().into())
    }

    pub fn line(line: impl Into<Vec<u8>>) -> Self {
        Self::Line(line.into())
    }

    pub fn integer(number: impl Into<u64>) -> Self {
        Self::line(format!(":{}", number.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        if let Self::String(string) = self { string } else { &[] }
    }

    pub fn items_mut(&mut self) -> &mut [Self] {
        if let Self::List(_, items) = self { items } else { &mut [] }
    }

    /// A map's value, or that of an array of names and values.
    pub fn field_mut(&mut self, name: &str) -> Option<&mut Self> {
        let mut pairs = self.items_mut().chunks_exact_mut(2);
        pairs.find(|pair| pair[0].as_bytes() == name.as_bytes()).map(|pair| &mut pair[1])
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        match self {
            Self::Line(line) => output.extend([line.as_slice(), b"\r\n"].concat()),
            Self::String(string) => output
                .extend([format!("${}\r\n", string.len()).as_bytes(), string, b"\r\n"].concat()),
            Self::List(marker, items) => {
                let count = items.len() / (1 + usize::from(*marker == b'%'));
                output.extend(format!("{}{count}\r\n", char::from(*marker)).bytes());
                items.iter().for_each(|item| item.encode(output));
            }
        }
    }
}
