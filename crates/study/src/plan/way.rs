//! One way to share the card: everything that a plan may choose. Work and promises are never among it.

use cotenant_core::{Bytes, Nanos, Policy, Sms, SplitMode};
use cotenant_report::wording::list;
use cotenant_scenario::{Spec, TenantSpec};
use serde::Serialize;

/// The kinds that a plan compares, simplest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Native,
    Priority,
    Slices,
    Partition,
    /// Only for tenants in several processes.
    Mps,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Native => "do nothing",
            Self::Priority => "stream priority",
            Self::Slices => "time slices",
            Self::Partition => "partition",
            Self::Mps => "MPS",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Way {
    pub kind: Kind,
    pub slice: Nanos,
    pub split: SplitMode,
    /// For each tenant.
    pub sms: Vec<Sms>,
    pub memory: Memory,
}

/// Changes to the claims on VRAM. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Memory {
    AsWritten,
    Governed,
    ForegroundPinned,
    /// Priorities order the foreground's time and the background's separately, so lifting all of the
    /// foreground changes only who may evict whom.
    ForegroundFirst,
    /// The background waits for room.
    OnlyForegroundEvicts,
}

impl Memory {
    /// Whether the tenants cannot all be resident at once.
    pub fn is_short(spec: &Spec) -> bool {
        let wanted: Bytes = spec.tenants.iter().map(|tenant| tenant.vram.bytes).sum();
        let contexts = *spec.profile.memory.context
            * spec.tenants.iter().filter(|it| it.process.is_some()).count() as u64;
        wanted + contexts > budget(spec)
    }

    /// Those worth trying: no change, unless memory is short.
    pub fn choices(spec: &Spec) -> &'static [Self] {
        let all = &[
            Self::AsWritten,
            Self::Governed,
            Self::ForegroundPinned,
            Self::ForegroundFirst,
            Self::OnlyForegroundEvicts,
        ];
        if Self::is_short(spec) { all } else { &all[..1] }
    }

    fn apply(self, spec: &mut Spec) {
        spec.governed |= self >= Self::Governed;
        let priorities = |foreground: bool| {
            spec.tenants
                .iter()
                .filter(move |it| is_foreground(it) == foreground)
                .map(|it| i64::from(it.priority))
        };
        let lift = priorities(false)
            .max()
            .zip(priorities(true).min())
            .map_or(0, |(background, foreground)| (background + 1 - foreground).max(0));
        for tenant in &mut spec.tenants {
            if !is_foreground(tenant) {
                tenant.vram.may_evict &= self < Self::OnlyForegroundEvicts;
                continue;
            }
            tenant.vram.pinned |= self >= Self::ForegroundPinned;
            if self >= Self::ForegroundFirst {
                tenant.priority = (i64::from(tenant.priority) + lift).try_into().unwrap_or(i32::MAX);
                tenant.vram.may_evict = true;
            }
        }
    }

    pub fn words(self) -> Option<&'static str> {
        Some(match self {
            Self::AsWritten => return None,
            Self::Governed => "turn the VRAM governor on",
            Self::ForegroundPinned => "pin the foreground's VRAM",
            Self::ForegroundFirst => "pin the foreground's VRAM and let it evict the background",
            Self::OnlyForegroundEvicts => "pin the foreground's VRAM and let only the foreground evict",
        })
    }
}

impl Way {
    /// Every tenant on the whole card, and the rest as `spec` has it.
    pub fn whole_card(kind: Kind, spec: &Spec) -> Self {
        let sms = vec![Sms::All; spec.tenants.len()];
        Self { kind, slice: spec.slice, split: SplitMode::default(), sms, memory: Memory::AsWritten }
    }

    pub fn applied_to(&self, spec: &Spec) -> Spec {
        let policy = match self.kind {
            Kind::Native | Kind::Mps => Policy::Native,
            Kind::Priority => Policy::Priority,
            Kind::Slices | Kind::Partition => Policy::Sliced,
        };
        let mut spec = Spec {
            policy,
            mps: self.kind == Kind::Mps,
            slice: self.slice,
            split: self.split,
            ..spec.clone()
        };
        spec.tenants.iter_mut().zip(&self.sms).for_each(|(tenant, &sms)| tenant.sms = sms);
        self.memory.apply(&mut spec);
        spec
    }

    /// The positions of the tenants that have a partition of their own.
    pub fn owners(&self) -> Vec<usize> {
        (0..self.sms.len()).filter(|&index| matches!(self.sms[index], Sms::Count(_))).collect()
    }

    /// Orders ways that do equally well: less machinery first, then fewer changes to `spec`.
    pub fn complexity(&self, spec: &Spec) -> impl Ord + use<> {
        let partitions = self.owners().len();
        (self.memory, self.kind, self.split == SplitMode::Fine, partitions, self.slice != spec.slice)
    }

    /// A noun phrase, such as `time slices of 500 us`.
    pub fn words(&self, spec: &Spec) -> String {
        match self.kind {
            Kind::Native => "plain streams".to_owned(),
            Kind::Priority => "stream priorities".to_owned(),
            Kind::Slices => format!("time slices of {}", self.slice),
            Kind::Partition => format!("a partition with {}", self.shares(spec)),
            Kind::Mps => self.mps_words(spec),
        }
    }

    fn mps_words(&self, spec: &Spec) -> String {
        let cut = spec.profile.place(true, self.split, &self.sms).ok();
        let limit = |(index, tenant): (usize, &TenantSpec)| {
            Some(format!("{:?} on at most {} SMs", tenant.name, cut.as_ref()?.of(index)?.sms))
        };
        match &spec.tenants.iter().enumerate().filter_map(limit).collect::<Vec<_>>()[..] {
            [] => "MPS with no limit on SMs".to_owned(),
            limits => format!("MPS with {}", list(limits, 6)),
        }
    }

    fn shares(&self, spec: &Spec) -> String {
        let Ok(cut) = spec.profile.partition(self.split, &self.sms) else { return String::new() };
        let tenants_in = |place: Option<usize>| {
            let tenants = spec.tenants.iter().zip(&cut.placement).filter(|&(_, &at)| at == place);
            tenants.map(|(tenant, _)| format!("{:?}", tenant.name)).collect::<Vec<_>>()
        };
        let mut places: Vec<Option<usize>> = Vec::new();
        for &place in &cut.placement {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        let share = |place: Option<usize>| {
            let sms = place.map_or(spec.profile.sms(), |at| cut.partitions[at].sms);
            format!("{sms} SMs for {}", list(&tenants_in(place), 3))
        };
        list(&places.into_iter().map(share).collect::<Vec<_>>(), 6)
    }
}

pub(super) fn is_foreground(tenant: &TenantSpec) -> bool {
    tenant.deadline.is_some()
}

pub(super) fn budget(spec: &Spec) -> Bytes {
    spec.vram_budget.unwrap_or(Bytes::MAX).min(spec.profile.free_memory())
}
