//! What follows from the facts.

use std::collections::BTreeSet;

use cotenant_core::Bytes;
use serde::Serialize;

use super::cuda::{Absence, Card, Driver};
use super::facts::{Facts, PATIENCE};
use crate::error::Error;
use crate::mps::CONTROL_PROGRAM;
use crate::status::Figures;

/// The first driver of each feature, and the CUDA release that came with it.
const OWN_KERNELS: (u32, u32) = (550, 12040);
const SUSPENSION: (u32, u32) = (575, 12090);

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub state: State,
    pub detail: String,
    /// For all that is not in order.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Yes,
    Partly,
    No,
}

/// What stands in the way of something.
struct Obstacle {
    state: State,
    problem: String,
    remedy: String,
}

type Outcome = Result<String, Obstacle>;

fn no(problem: impl ToString, remedy: impl ToString) -> Obstacle {
    Obstacle { state: State::No, problem: problem.to_string(), remedy: remedy.to_string() }
}

fn partly(problem: impl ToString, remedy: impl ToString) -> Obstacle {
    Obstacle { state: State::Partly, ..no(problem, remedy) }
}

fn finding((name, outcome): (&'static str, Outcome)) -> Finding {
    match outcome {
        Ok(detail) => Finding { name, state: State::Yes, detail, remedy: None },
        Err(Obstacle { state, problem, remedy }) => {
            Finding { name, state, detail: problem, remedy: Some(remedy).filter(|it| !it.is_empty()) }
        }
    }
}

fn size(bytes: Bytes) -> String {
    match bytes.as_mib() {
        mib @ ..1024 => format!("{mib} MiB"),
        mib => format!("{:.1} GiB", mib as f64 / 1024.0),
    }
}

pub(super) fn checks(facts: &Facts) -> Vec<Finding> {
    let memory = facts.host_memory.map(|it| format!("{} available", size(it)));
    let control = facts.mps_control.as_ref().map(|it| it.display().to_string());
    let others = (!facts.others.is_empty()).then(|| ("other cards", other_cards(facts)));
    let rest = [
        ("host memory", memory.ok_or_else(|| no("/proc/meminfo cannot be read", "mount /proc"))),
        ("MPS", control.ok_or_else(no_mps_control)),
        ("daemon", daemon(facts)),
    ];
    [("driver", driver(facts)), ("card", card(facts))]
        .into_iter()
        .chain(others)
        .chain(rest)
        .map(finding)
        .collect()
}

pub(super) fn features(facts: &Facts) -> Vec<Finding> {
    let on_card = |feature: fn(&Facts, &Driver, &Card) -> Outcome| match (&facts.driver, &facts.card) {
        (Some(driver), Ok(card)) => feature(facts, driver, card),
        _ => Err(no("needs a usable card", "")),
    };
    let features = [
        ("prediction", Ok("`run`, `check`, `plan` and `pack` need no card".to_owned())),
        ("own kernels", on_card(own_kernels)),
        ("VRAM figures", on_card(figures)),
        ("deadlines", on_card(deadlines)),
        ("fast swapping", on_card(swapping)),
        ("suspension", on_card(suspension)),
        ("space sharing", on_card(space)),
    ];
    features.map(finding).into()
}

fn version(facts: &Facts) -> Option<&str> {
    facts.nvml.as_ref().ok()?.driver_version.as_deref()
}

/// Forward-compatibility packages put a newer CUDA on an older driver, so NVML's word counts first.
fn is_at_least(facts: &Facts, driver: &Driver, (number, cuda): (u32, u32)) -> bool {
    let found = version(facts).and_then(|text| text.split('.').next()?.parse::<u32>().ok());
    driver.cuda >= cuda && found.is_none_or(|found| found >= number)
}

fn driver(facts: &Facts) -> Outcome {
    let advice = format!(
        "install NVIDIA's driver, {} or later; in a container, pass the card in with `--gpus all`",
        SUSPENSION.0
    );
    match (&facts.driver, &facts.card) {
        (_, Err(Absence::Silent)) => Err(no(
            format!("it did not answer within {} s", PATIENCE.as_secs()),
            "look for Xid errors in `dmesg`",
        )),
        (None, _) => Err(no("libcuda.so.1 cannot be loaded", advice)),
        (_, Err(Absence::Failed(34))) => Err(no(
            "libcuda.so.1 is the CUDA toolkit's stub",
            "take the toolkit's `stubs` folder out of LD_LIBRARY_PATH",
        )),
        (_, Err(Absence::Failed(803 | 804))) => Err(no(
            "its library and its kernel module are of different releases",
            "reboot, or remove the `cuda-compat` package",
        )),
        (Some(Driver { cuda, .. }), _) => {
            let release = version(facts).map_or(String::new(), |it| format!("{it}, "));
            Ok(format!("{release}for CUDA {}.{}", cuda / 1000, cuda % 1000 / 10))
        }
    }
}

fn card(facts: &Facts) -> Outcome {
    let card = facts.card.as_ref().map_err(|absence| match absence {
        Absence::NoLibrary | Absence::Silent | Absence::Failed(34 | 803 | 804) => no("needs a working driver", ""),
        Absence::Failed(100) | Absence::Unseen => no(
            format!("CUDA does not see card {}", facts.gpu),
            "check `nvidia-smi -L`, CUDA_VISIBLE_DEVICES and that you may open /dev/nvidia*; `--gpu` names another card",
        ),
        Absence::Failed(code) => no(format!("CUDA does not start (error {code})"), "see what `nvidia-smi` and `dmesg` say"),
    })?;
    let found = describe(card);
    if card.is_exclusive {
        let remedy = format!("run `nvidia-smi -i {} -c DEFAULT` as root, or use `serve --mps`", facts.gpu);
        return Err(partly(format!("{found}; it takes only one process at a time"), remedy));
    }
    Ok(found)
}

fn describe(card: &Card) -> String {
    format!("{}, sm{}, {}", card.name, card.architecture, size(card.memory))
}

fn other_cards(facts: &Facts) -> Outcome {
    let line = |(index, card): &(u32, Result<Card, Absence>)| match card {
        Ok(card) if card.is_exclusive => format!("card {index}: {}, one process at a time", describe(card)),
        Ok(card) => format!("card {index}: {}", describe(card)),
        Err(_) => format!("card {index}: CUDA does not see it"),
    };
    let found = Vec::from_iter(facts.others.iter().map(line)).join("; ");
    match facts.others.iter().find(|(_, card)| card.as_ref().ok().is_none_or(|it| it.is_exclusive)) {
        Some((index, _)) => Err(partly(found, format!("see what `cotenant doctor --gpu {index}` says"))),
        None => Ok(found),
    }
}

fn daemon(facts: &Facts) -> Outcome {
    let status = facts.daemon.as_ref().map_err(|error| match error {
        Error::NoDaemon { socket, source } if source.kind() != std::io::ErrorKind::PermissionDenied => no(
            format!("none at {}", socket.display()),
            "run `cotenant serve`; `cotenant serve --print-unit` prints a systemd unit",
        ),
        other => no(other, ""),
    })?;
    let names = BTreeSet::from_iter(status.tenants.iter().map(|tenant| &tenant.name));
    let (count, mps) = (names.len(), if status.mps { ", with MPS" } else { "" });
    let governed = Vec::from_iter(status.cards.iter().map(|card| card.index.to_string()));
    let cards = match governed.len() {
        _ if facts.others.is_empty() => String::new(),
        0 => " with no card".into(),
        count => format!(" on card{} {}", if count == 1 { "" } else { "s" }, governed.join(", ")),
    };
    let found = format!(
        "running{cards}{mps}; {count} tenant{}, {} of {} MiB in use",
        if count == 1 { "" } else { "s" },
        status.used_mib,
        status.budget_mib
    );
    match status.warnings.first() {
        _ if status.observe => {
            Err(partly(format!("{found}; it only observes"), "start it without `--observe`"))
        }
        Some(warning) => Err(partly(format!("{found}; it warns: {warning}"), "see `cotenant status`")),
        None => Ok(found),
    }
}

fn no_mps_control() -> Obstacle {
    no(
        format!("there is no {CONTROL_PROGRAM} on the PATH"),
        "install it from NVIDIA's driver packages (nvidia-compute-utils on Ubuntu)",
    )
}

fn own_kernels(facts: &Facts, driver: &Driver, card: &Card) -> Outcome {
    if card.architecture < 80 {
        return Err(no(
            "the kernels need sm80 or later",
            "predict for this card with its built-in profile instead",
        ));
    }
    if !is_at_least(facts, driver, OWN_KERNELS) {
        return Err(no("the driver is too old", format!("install driver {} or later", OWN_KERNELS.0)));
    }
    Ok("`run --backend cuda`, `calibrate`, `validate` and `selftest`".to_owned())
}

fn figures(facts: &Facts, _: &Driver, _: &Card) -> Outcome {
    let budget = "give `serve` a `--vram-budget` and each tenant its `--vram`";
    match (&facts.nvml, &facts.daemon) {
        (Err(error), _) => {
            Err(no(format!("NVML fails: {error}"), format!("install libnvidia-ml.so.1, or {budget}")))
        }
        (Ok(nvml), _) if !nvml.tells_memory => Err(partly(
            "NVML does not tell how much memory is in use, so only gates count it",
            "give `serve` a `--vram-budget`",
        )),
        (_, Ok(status))
            if status.cards.iter().any(|it| it.index == facts.gpu && it.figures == Figures::Totals) =>
        {
            Err(partly(
                "the daemon sees the card's total, but not each process's part",
                "run it in the host's pid namespace (`--pid host`); under WSL there are only totals",
            ))
        }
        _ => Ok("`serve` sees what is in use on the card".to_owned()),
    }
}

fn gate(facts: &Facts) -> Result<(), Obstacle> {
    facts.gate.as_ref().map(drop).map_err(|error| no(format!("the gate cannot be preloaded: {error}"), ""))
}

fn deadlines(facts: &Facts, _: &Driver, _: &Card) -> Outcome {
    gate(facts).map(|()| "`exec` keeps deadlines and floors for unmodified programs".to_owned())
}

/// What leaves the card goes to the host.
fn room_on_host(facts: &Facts, card: &Card) -> Result<(), Obstacle> {
    match facts.host_memory {
        _ if card.is_integrated => {
            Err(no("the card's memory is the host's", "evict with `--unload` or `--terminate`"))
        }
        Some(room) if room < card.memory => Err(partly(
            format!("the host has room for {} of the card's {}", size(room), size(card.memory)),
            "free or add host memory, or raise the control group's limit",
        )),
        _ => Ok(()),
    }
}

fn swapping(facts: &Facts, driver: &Driver, card: &Card) -> Outcome {
    gate(facts)?;
    if !driver.has_virtual_memory {
        return Err(no(
            "the driver has no virtual memory calls",
            format!("install driver {} or later", SUSPENSION.0),
        ));
    }
    if !card.has_virtual_memory {
        return Err(no(
            "the card does not support the virtual memory calls",
            "on a vGPU, enable unified memory for the guest",
        ));
    }
    room_on_host(facts, card)?;
    let limit = facts.host_budget.filter(|&budget| budget < card.memory);
    let limit = limit.map(|it| format!(", up to {} unless `serve --host-budget` allows more", size(it)));
    Ok(format!("an idle tenant's memory moves to the host and back{}", limit.unwrap_or_default()))
}

fn suspension(facts: &Facts, driver: &Driver, card: &Card) -> Outcome {
    if !driver.has_checkpoints || !is_at_least(facts, driver, SUSPENSION) {
        return Err(no("the driver is too old", format!("install driver {} or later", SUSPENSION.0)));
    }
    room_on_host(facts, card).map(|()| "a whole process leaves the card, its context too".to_owned())
}

fn space(facts: &Facts, _: &Driver, card: &Card) -> Outcome {
    if card.architecture < 70 {
        return Err(no("limits on SMs need sm70 or later", ""));
    }
    facts.mps_control.as_ref().ok_or_else(no_mps_control)?;
    Ok("`serve --mps` runs tenants side by side".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The states of fast swapping and suspension on a 24 GiB card, once `change` is made.
    fn moving(change: fn(&mut Facts)) -> [State; 2] {
        let card = Card {
            name: "card".into(),
            architecture: 86,
            memory: Bytes::gib(24),
            has_virtual_memory: true,
            is_integrated: false,
            is_exclusive: false,
        };
        let mut facts = Facts {
            gpu: 0,
            driver: Some(Driver { cuda: 12090, has_virtual_memory: true, has_checkpoints: true }),
            card: Ok(card),
            nvml: Err(String::new()),
            others: Vec::new(),
            host_memory: Some(Bytes::gib(24)),
            host_budget: None,
            mps_control: None,
            gate: Ok("gate.so".into()),
            daemon: Err(Error::Protocol(String::new())),
        };
        change(&mut facts);
        let features = features(&facts);
        ["fast swapping", "suspension"].map(|name| features.iter().find(|it| it.name == name).unwrap().state)
    }

    #[test]
    fn moving_memory_needs_the_card_the_gate_and_room_on_the_host() {
        use State::{No, Partly, Yes};
        assert_eq!(moving(|_| ()), [Yes, Yes]);
        assert_eq!(moving(|it| it.host_memory = Some(Bytes::gib(8))), [Partly, Partly]);
        assert_eq!(
            moving(|it| it.card.iter_mut().for_each(|card| card.has_virtual_memory = false)),
            [No, Yes]
        );
        assert_eq!(moving(|it| it.card.iter_mut().for_each(|card| card.is_integrated = true)), [No, No]);
        assert_eq!(moving(|it| it.gate = Err(Error::Invalid(String::new()))), [No, Yes]);
    }
}
