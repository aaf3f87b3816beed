//! Applies `redact` to what was put into words earlier, when it may have hidden less.

use super::{Advice, Alert, AlertKind, Concern, Names, Note, Rule, Stall, Step, text};
use crate::key::unescape;
use url::form_urlencoded;

impl Names {
    pub fn hide_in_step(&self, step: &mut Step) {
        let Step { overview, hot, big, families, callers, rules, nodes } = step;
        hot.keys.iter_mut().for_each(|key| self.hide_with_slot(&mut key.key, &mut key.slot));
        big.keys
            .iter_mut()
            .chain(&mut big.hot)
            .for_each(|key| self.hide_with_slot(&mut key.key, &mut key.slot));
        for reply in &mut big.replies {
            reply.key.iter_mut().for_each(|key| self.hide_with_slot(key, &mut reply.slot));
        }
        let of_callers = callers.callers.iter_mut().flat_map(|caller| &mut caller.keys);
        of_callers.for_each(|key| drop(self.hide(&mut key.key)));
        for node in nodes.iter_mut().flat_map(|report| &mut report.nodes) {
            node.big_keys
                .iter_mut()
                .for_each(|key| self.hide_with_slot(&mut key.key, &mut key.slot));
            for one in node.hot_keys.iter_mut().chain(&mut node.hash_tags) {
                self.hide_with_slot(&mut one.key, &mut one.slot);
                one.tag.take_if(|_| one.slot.is_none());
            }
        }
        families.patterns.iter_mut().for_each(|family| family.name = self.pattern(&family.name));
        let changed = rules.changes.iter_mut().filter_map(|change| change.rule.as_mut());
        rules.rules.iter_mut().chain(changed).for_each(|rule| self.hide_in_rule(rule));
        overview.attention.iter_mut().for_each(|note| self.hide_in_note(note));
    }

    pub fn hide_in_stall(&self, stall: &mut Stall) {
        self.hide_in_text(&mut stall.key, &mut stall.explanation, &mut stall.advice);
        stall.slot.take_if(|_| stall.key.as_ref().is_some_and(|key| self.is_stand_in(key)));
    }

    pub fn hide_in_alert(&self, alert: &mut Alert) {
        self.hide_in_concern(&mut alert.concern);
        self.hide_subject(&mut alert.subject, Some(alert.kind), &alert.concern);
        // It names the key that was the worst when the alert began.
        let (page, view) = alert.link.split_once('#').unwrap_or((&alert.link, ""));
        let mut query =
            form_urlencoded::parse(view.split_once('?').unwrap_or_default().1.as_bytes());
        if query.any(|(name, key)| name == "key" && self.hide(&mut key.into()).is_some()) {
            alert.link = page.into();
        }
    }

    pub(super) fn hide_in_note(&self, note: &mut Note) {
        self.hide_in_concern(&mut note.concern);
        note.subject
            .iter_mut()
            .for_each(|subject| self.hide_subject(subject, note.kind, &note.concern));
    }

    /// A key's own pattern can hold the part that is secret.
    fn hide_subject(&self, subject: &mut String, kind: Option<AlertKind>, concern: &Concern) {
        let key = concern.key.as_deref().filter(|_| kind != Some(AlertKind::Refusals));
        let hiding: Vec<_> = key.into_iter().flat_map(|key| self.patterns_behind(key)).collect();
        if let Some(first) = hiding.first().filter(|_| !hiding.contains(subject)) {
            subject.clone_from(first);
        }
    }

    fn hide_in_rule(&self, rule: &mut Rule) {
        let patterns = rule.keys.iter_mut().chain(&mut rule.except).flatten();
        patterns
            .filter(|pattern| !self.is_stand_in(pattern))
            .for_each(|pattern| *pattern = self.pattern(pattern));
        let last = rule.last_hit.as_mut().and_then(|hit| hit.key.as_mut());
        let listed = rule.detail.iter_mut().flat_map(|hits| {
            let untimed = hits.without_ttl.iter_mut().map(|key| &mut key.key);
            hits.hit_keys.iter_mut().map(|key| &mut key.key).chain(untimed)
        });
        listed.chain(last).for_each(|name| drop(self.hide(name)));
    }

    fn hide_in_concern(&self, Concern { key, summary, advice, .. }: &mut Concern) {
        self.hide_in_text(key, summary, advice);
    }

    fn hide_in_text(
        &self,
        key: &mut Option<String>,
        words: &mut String,
        advice: &mut Option<Advice>,
    ) {
        let Some((old, new)) = key.as_mut().and_then(|key| Some((self.hide(key)?, key))) else {
            return;
        };
        *words = words.replace(&text::brief_key(&old, 0), &text::brief_key(new, 0));
        advice.iter_mut().for_each(|advice| advice.remedy = None);
    }

    fn hide_with_slot(&self, spelling: &mut String, slot: &mut Option<u16>) {
        if self.hide(spelling).is_some() {
            *slot = None;
        }
    }

    /// Returns the old spelling, if it had to go.
    fn hide(&self, spelling: &mut String) -> Option<String> {
        let name =
            (self.hides_anything() && !self.is_stand_in(spelling)).then(|| unescape(spelling))?;
        self.is_hidden(&name).then(|| std::mem::replace(spelling, self.key(&name)))
    }
}
