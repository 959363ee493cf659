//! What is left of each account, as the console's lines and as the table of `iop status`.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::text::{self, line};
use super::times::clock_time;
use super::{Paint, Table, targets};
use crate::domain::usage::{AccountUsage, Window};

const BAR_CELLS: usize = 10;

pub fn lines(account: &AccountUsage, now: Timestamp, zone: &TimeZone) -> String {
    let window = |window: &Window| {
        let resets = reset(window, now, zone).map(|when| format!(" (resets {when})")).unwrap_or_default();
        format!("{}: {}% remaining{resets}", line(&window.label), percent(window))
    };
    account.windows.iter().map(window).chain(remarks(account, now, zone)).map(|line| line + "\n").collect()
}

pub fn table(accounts: &[AccountUsage], now: Timestamp, zone: &TimeZone, paint: Paint) -> String {
    if accounts.is_empty() {
        return "No accounts yet. `iop nodes` shows what each node offers.\n".to_owned();
    }
    let is_mock = |account: &AccountUsage| targets::is_mock(&account.target);
    let has_others = !accounts.iter().all(is_mock);
    let shown = accounts.iter().filter(|account| !(has_others && is_mock(account)));
    let (silent, others): (Vec<_>, Vec<_>) = shown.partition(|account| {
        !account.readable
            && account.windows.is_empty()
            && account.spent_until.is_none_or(|until| until <= now)
    });
    let mut table = Table::new(paint, ["NODE", "TARGET", "WINDOW", "LEFT", "RESETS", "IN", "AGE"]);
    let mut below = String::new();
    for account in &others {
        let (node, target) = (line(&account.node), line(&account.target));
        let or_dash = |cell: Option<String>| cell.unwrap_or("-".to_owned());
        let age = or_dash(account.read_at.map(|at| text::age(at, now)));
        let mut push = |window: Option<&Window>| {
            let ahead = window.and_then(|window| window.resets_at).filter(|at| *at > now);
            table.push([
                node.clone(),
                target.clone(),
                or_dash(window.map(|window| line(&window.label))),
                window.map_or_else(|| paint.dim("unknown"), |window| bar(window, paint)),
                or_dash(window.and_then(|window| reset(window, now, zone))),
                or_dash(ahead.map(|at| text::duration(text::between(now, at)))),
                age.clone(),
            ]);
        };
        account.windows.iter().for_each(|window| push(Some(window)));
        if account.windows.is_empty() {
            push(None);
        }
        let remarks = remarks(account, now, zone).join("\n").replace('\n', "\n  ");
        if !remarks.is_empty() {
            below += &format!("\n{}\n  {remarks}\n", paint.bold(format!("{target} on {node}")));
        }
    }
    let names = Vec::from_iter(silent.iter().map(|it| line(&format!("{} on {}", it.target, it.node))));
    let parts = [
        (!others.is_empty()).then(|| table.render() + &below),
        (!names.is_empty()).then(|| format!("No quota to read: {}\n", names.join(", "))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}

/// What the windows do not tell.
fn remarks(account: &AccountUsage, now: Timestamp, zone: &TimeZone) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(until) = account.spent_until.filter(|until| *until > now) {
        remarks.push(format!("Spent: it gets no work until {}", clock_time(until, now, zone)));
    }
    match (&account.error, account.read_at) {
        _ if !account.readable && account.windows.is_empty() => {
            remarks.push("Quota unknown: this target has no way to tell it".to_owned());
        }
        (Some(error), read_at) => {
            remarks.push(format!("error: {}", text::safe(error.trim_end())));
            remarks.extend(read_at.map(|at| format!("The last good reading was {}", text::ago(at, now))));
        }
        (None, _) if account.windows.is_empty() => remarks.push("Quota unknown".to_owned()),
        (None, _) => {}
    }
    if account.windows.is_empty() {
        remarks.extend(account.raw.as_deref().map(|raw| text::safe(raw.trim_end())));
        remarks.push(format!(
            "Tokens used through iop: {} in, {} out",
            account.input_tokens, account.output_tokens
        ));
    }
    if let Some(error) = &account.last_quota_error {
        remarks.push(format!("Last quota error, {}: {}", text::ago(error.at, now), line(&error.message)));
    }
    remarks
}

/// In the CLI's own words, where it was read from a screen.
pub fn reset(window: &Window, now: Timestamp, zone: &TimeZone) -> Option<String> {
    let words = window.resets.as_deref().map(line).filter(|words| !words.is_empty());
    words.or_else(|| window.resets_at.map(|at| clock_time(at, now, zone)))
}

/// To a tenth, but never rounded to empty or full.
pub fn percent(window: &Window) -> f64 {
    let exact = window.remaining_percent;
    if exact > 0.0 && exact < 100.0 { ((exact * 10.0).round() / 10.0).clamp(0.1, 99.9) } else { exact }
}

fn bar(window: &Window, paint: Paint) -> String {
    let left = percent(window);
    let full = ((left / 100.0 * BAR_CELLS as f64).round() as usize).clamp(usize::from(left > 0.0), BAR_CELLS);
    let bar = "█".repeat(full) + &"░".repeat(BAR_CELLS - full);
    let bar = match left {
        ..10.0 => paint.bad(bar),
        ..30.0 => paint.warn(bar),
        _ => paint.good(bar),
    };
    format!("{bar} {left:>4}%")
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::domain::usage::QuotaError;

    #[test]
    fn every_kind_of_account_in_both_forms() {
        let now: Timestamp = "2026-05-13T22:00:00Z".parse().unwrap();
        let after = |minutes| now + SignedDuration::from_mins(minutes);
        let window = |label: &str, remaining_percent, resets_at| Window {
            label: label.into(),
            remaining_percent,
            resets_at,
            ..Window::default()
        };
        let account = |target: &str, windows: Vec<Window>| AccountUsage {
            node: "desk".into(),
            target: target.into(),
            read_at: (!windows.is_empty()).then_some(after(-12)),
            windows,
            readable: true,
            ..AccountUsage::default()
        };
        let just_before = after(180) - SignedDuration::from_millis(400);
        let from_screen =
            Window { resets: Some("10:20 on 8 May".into()), ..window("Weekly limit", 22.0, None) };
        let accounts = [
            account(
                "cli/claude",
                vec![
                    window("Current session", 98.0, Some(just_before)),
                    window("Current week", 99.99, Some(after(3570))),
                ],
            ),
            AccountUsage {
                error: Some("the screen never loaded".into()),
                ..account("cli/stale", vec![from_screen, window("Daily limit", 0.01, None)])
            },
            AccountUsage {
                raw: Some("Plan: \x1b[1mTeam\nno figures".into()),
                ..account("cli/vague", vec![])
            },
            AccountUsage {
                readable: false,
                input_tokens: 1200,
                output_tokens: 34,
                spent_until: Some(after(90)),
                last_quota_error: Some(QuotaError { at: after(-3), message: "quota exceeded".into() }),
                ..account("cli/gemini", vec![])
            },
            AccountUsage { readable: false, ..account("cli/cline", vec![]) },
            AccountUsage { readable: false, ..account("cli/opencode", vec![]) },
        ];
        let seoul = TimeZone::fixed(jiff::tz::offset(9));
        let lines = accounts.each_ref().map(|account| lines(account, now, &seoul)).join("\n");
        insta::assert_snapshot!(format!("{lines}\n{}", table(&accounts, now, &seoul, Paint::default())));
    }
}
