//! Whether a verdict hangs on the kernels that were guessed for work with no `pieces`.

use cotenant_report::Tally;
use cotenant_report::wording::list;
use cotenant_scenario::{Spec, TenantSpec};

use crate::expect;
use crate::run::Run;

/// A warning, if `judge` gives another verdict than `is_ok` with the guessed kernels joined into one for each job:
/// those of the background, or else those of all tenants.
pub fn warning(spec: &Spec, is_ok: bool, judge: impl Fn(&Spec) -> Option<bool>) -> Option<String> {
    let names = |among: fn(&TenantSpec) -> bool| -> Vec<_> {
        spec.tenants
            .iter()
            .filter(|it| it.guesses_pieces && among(it))
            .map(|it| format!("{:?}", it.name))
            .collect()
    };
    let mut groups: Vec<fn(&TenantSpec) -> bool> = vec![|it| it.deadline.is_none(), |_| true];
    groups.dedup_by_key(|group| names(*group).len());
    let changes_verdict = |group: &fn(&TenantSpec) -> bool| {
        let mut joined = spec.clone();
        joined.tenants.iter_mut().filter(|it| group(it)).for_each(TenantSpec::join_guessed_pieces);
        spec.tenants.len() > 1 && !names(*group).is_empty() && judge(&joined) == Some(!is_ok)
    };
    Some(format!(
        "this verdict hangs on a guess: the work of {} has no `pieces`, so it is taken for a typical model's short kernels, \
         and as one kernel it {}; record the real ones with `cotenant exec --record`, or give `pieces`",
        list(&names(groups.into_iter().find(changes_verdict)?), 4),
        if is_ok { "would not be OK" } else { "would be OK" },
    ))
}

/// Whether a simulated run of `spec` is OK.
pub fn run_is_ok(spec: &Spec) -> Option<bool> {
    let (run, mut gpu) = Run::simulated(spec).ok()?;
    let mut tally = Tally::new(run.header());
    let ending = run.drive(&mut gpu, &mut tally).ok()?;
    Some(expect::judged(spec, tally.finish(&ending)).verdict().ok)
}
