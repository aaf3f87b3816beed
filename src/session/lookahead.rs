//! Nothing can be asked inside MULTI, so what a transaction will need is asked ahead of it. Most
//! clients send a transaction in one piece, and its commands are then in the input behind the MULTI.

use crate::{
    command::{Catalog, Control, Layout, Role, Spec},
    resp::{Arg, Begin, RequestFramer},
};

/// Tries `find` on each key of each `wanted` command in `input`, up to the end of the transaction.
pub fn find_in_transaction<T>(
    input: &[u8],
    catalog: &Catalog,
    wanted: impl Fn(&Spec) -> bool,
    mut find: impl FnMut(&[u8]) -> Option<T>,
) -> Option<T> {
    let (mut framer, mut at) = (RequestFramer::default(), 0);
    while let Begin::Request(count) = framer.begin(input, &mut at) {
        let Arg::Next { text, .. } = framer.arg(input, &mut at, true) else { break };
        let spec = catalog.find(text);
        // After a SELECT the keys are another database's, which at worst costs a needless question.
        if matches!(
            spec.control,
            Some(Control::Exec | Control::Discard | Control::Multi | Control::Reset)
        ) {
            break;
        }
        let (mut layout, is_wanted) = (Layout::new(spec, count), wanted(spec));
        loop {
            match framer.arg(input, &mut at, is_wanted && layout.wants_text()) {
                Arg::Next { text, .. } => {
                    if is_wanted
                        && layout.take(text) == Role::Key
                        && let Some(found) = find(text)
                    {
                        return Some(found);
                    }
                }
                Arg::End => break,
                Arg::More | Arg::Malformed(_) => return None,
            }
        }
    }
    None
}
