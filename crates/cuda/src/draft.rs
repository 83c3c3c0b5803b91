//! A tenant's work as recipes, before any is measured, and the check that the card can run it.

use std::collections::BTreeMap;

use cotenant_core::{Action, Bytes, Demand, GpuError, Kernel, Nanos, SmCount, TenantId, TenantSetup};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::{Adapter, LaunchError, Partition};
use serde::{Deserialize, Serialize};

use crate::driver::Limits;
use crate::kernels::LEAST_REGISTERS;
use crate::kernels::abi::WORD;
use crate::recipe::{Recipe, Work};
use crate::sizing::Aim;

/// The longest that one launch may take. Nothing can stop a kernel, not even the end of the run.
const LONGEST_LAUNCH: Nanos = Nanos::seconds(100);

/// A trace times a kernel without the gap to the next, which is about this long in a real program.
const TRACED_GAP: Nanos = Nanos::micros(1);

/// What one operation of a job does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Launches the recipe at this position.
    Kernel(usize),
    Copy {
        bytes: Bytes,
        to_host: bool,
    },
}

/// A job's operations, and the distinct kernels among them.
pub struct Draft {
    pub tasks: Vec<Task>,
    pub recipes: Vec<Recipe>,
    pub aims: Vec<Option<Aim>>,
    /// Whether each sizes its grid to the SMs that it has.
    pub persistent: Vec<bool>,
}

impl Draft {
    /// Fails with [`GpuError::Unsupported`] if the tenant cannot run in `partition`, or on the whole card.
    pub fn new(
        id: TenantId,
        tenant: &TenantSetup,
        (limits, profile): (&Limits, &Profile),
        partition: Option<&Partition>,
    ) -> Result<Self, GpuError> {
        let unsupported = |reason: String| GpuError::Unsupported { tenant: Some(id), reason };
        let mut draft =
            Self { tasks: Vec::new(), recipes: Vec::new(), aims: Vec::new(), persistent: Vec::new() };
        let (mut known, adapter) = (BTreeMap::new(), profile.adapter(tenant.work.traced_on.as_ref()));
        for op in &tenant.work.ops {
            let (recipe, aim, persistent) = match &op.action {
                &Action::Copy { bytes, to_host, traced_gb_s } => {
                    let bytes = adapter.pinned_bytes(bytes, to_host, traced_gb_s);
                    draft.tasks.push(Task::Copy { bytes, to_host });
                    continue;
                }
                &Action::Wave { solo, memory } => wave(limits, solo, memory.as_f64().min(1.0)),
                Action::Kernel(asked) => {
                    let traced = matches!(asked.demand, Demand::Traced { .. });
                    let asked = if traced { &stand_in(asked, &adapter, profile, partition) } else { asked };
                    kernel(asked, profile, partition).map_err(|error| unsupported(error.to_string()))?
                }
            };
            let time = match aim {
                Some(Aim::Wave { solo, .. } | Aim::StandIn { solo }) => solo,
                None => recipe.guess(limits, limits.sms),
            };
            if time > LONGEST_LAUNCH {
                return Err(unsupported(format!(
                    "one launch would hold the card for {time}, and nothing can stop it; cut the work into launches of under {LONGEST_LAUNCH}"
                )));
            }
            let position = *known.entry(format!("{:?}", op.action)).or_insert(draft.recipes.len());
            if position == draft.recipes.len() {
                draft.recipes.push(recipe);
                draft.aims.push(aim);
                draft.persistent.push(persistent);
            }
            draft.tasks.push(Task::Kernel(position));
        }
        Ok(draft)
    }
}

fn wave(limits: &Limits, solo: Nanos, memory: f64) -> (Recipe, Option<Aim>, bool) {
    let blocks = f64::from(Recipe::wave(limits, limits.sms, Work::default()).geometry.blocks);
    let words = memory * solo.as_seconds() * 0.85 * limits.peak_bandwidth / (2 * WORD) as f64 / blocks;
    (
        Recipe::wave(limits, limits.sms, Work { words, ..Work::default() }),
        Some(Aim::Wave { solo, memory }),
        false,
    )
}

/// The recipe, its aim, and whether it is persistent; or why it cannot launch.
fn kernel(
    kernel: &Kernel,
    profile: &Profile,
    partition: Option<&Partition>,
) -> Result<(Recipe, Option<Aim>, bool), LaunchError> {
    let (aim, persistent) = match kernel.demand {
        Demand::Traced { solo, persistent, pause, .. } => {
            (Some(Aim::StandIn { solo: solo + pause + TRACED_GAP }), persistent)
        }
        _ => (None, false),
    };
    profile.check_launch(kernel, partition)?;
    let recipe = Recipe::of(kernel);
    // The kernels here may need more than the scenario states: room for whole words, and their own registers.
    let (shared_memory, registers) = (recipe.geometry.shared_memory, kernel.registers.max(LEAST_REGISTERS));
    profile.check_launch(&Kernel { shared_memory, registers, ..kernel.clone() }, partition)?;
    Ok((recipe, aim, persistent))
}

/// A traced kernel as it would be on this card. It keeps its clusters where they can launch; elsewhere
/// a real program's libraries would pick a kernel without.
fn stand_in(traced: &Kernel, adapter: &Adapter, profile: &Profile, partition: Option<&Partition>) -> Kernel {
    let plain = adapter.adapt(traced);
    let Kernel { cluster, non_portable_cluster, cooperative, .. } = *traced;
    let faithful = Kernel { cluster, non_portable_cluster, cooperative, ..plain.clone() };
    if profile.check_launch(&faithful, partition).is_ok() { faithful } else { plain }
}

/// The grid that a persistent kernel launches on `here`, given the one that it launches on `whole`.
pub fn resized(blocks: u32, cluster: u32, whole: SmCount, here: SmCount) -> u32 {
    let cluster = cluster.max(1);
    let per_sm = blocks.div_ceil(whole.0);
    blocks.min((per_sm * here.0 / cluster).max(1) * cluster)
}
