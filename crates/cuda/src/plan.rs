//! Measures a tenant's drafted work into what its lane launches and what the scheduler is told.

use std::sync::Arc;

use cotenant_core::{Allotment, Bytes, GpuError, Nanos, PieceMap, PieceRun, SmCount, TenantId, TenantSetup};
use serde::{Deserialize, Serialize};

use crate::draft::{Draft, Task, resized};
use crate::driver::{DriverError, Stream};
use crate::hardware::Hardware;
use crate::latency::Latency;
use crate::link::CopyTimes;
use crate::recipe::Recipe;
use crate::sizing::{Aim, Sizer};
use crate::stopwatch::Stopwatch;
use crate::survey::clusters_across;
use crate::workspace::{Loaded, Workspace, cramped, scratch_for};

/// All that a process needs to run a tenant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: TenantId,
    pub setup: TenantSetup,
    pub map: PieceMap,
    /// For each operation, what it does and what one launch of it takes on the tenant's SMs.
    pub tasks: Vec<(Task, Nanos)>,
    /// For each operation, its [`hidden_gap`](cotenant_core::Op::hidden_gap).
    pub hidden_gaps: Vec<Nanos>,
    pub recipes: Vec<Recipe>,
    pub scratch: Option<Bytes>,
}

/// Measures the tenants of one run.
pub struct Planner {
    hardware: Arc<Hardware>,
    stopwatch: Stopwatch,
    latency: Latency,
    /// The most that one tenant's source, or its target, may take.
    most_scratch: Bytes,
    warnings: Vec<String>,
}

/// A tenant's sized kernels, and the nanoseconds that each takes on the whole card and on the tenant's SMs.
struct Timed {
    recipes: Vec<Recipe>,
    whole: Vec<f64>,
    here: Vec<f64>,
}

impl Planner {
    /// Warms the card up.
    pub fn new(hardware: &Arc<Hardware>, drafts: &[Draft]) -> Result<Self, DriverError> {
        let stopwatch = Stopwatch::new(hardware)?;
        let unsteady =
            "the card's speed is unsteady, so its work is timed roughly; is another program using it?";
        let mut warnings = if stopwatch.warm_up()? { Vec::new() } else { vec![unsteady.into()] };
        let latency = Latency::measure(hardware, stopwatch.empty(), 31)?;
        let moving = drafts.iter().filter(|draft| draft.recipes.iter().any(Recipe::moves_anything)).count();
        let most_scratch = hardware.device.memory()?.0 / 16 / moving.max(1) as u64;
        let streams = |recipe: &Recipe| recipe.moves_anything() && recipe.working_set().is_none();
        if drafts.iter().any(|draft| draft.recipes.iter().any(streams)) {
            warnings.extend(cramped(hardware.limits().l2, most_scratch));
        }
        Ok(Self { hardware: hardware.clone(), stopwatch, latency, most_scratch, warnings })
    }

    /// The time from asking an idle card for an empty kernel to seeing it done, and the warnings.
    pub fn finish(self) -> (Nanos, Vec<String>) {
        (self.latency.round_trip, self.warnings)
    }

    /// `stream` has the tenant's SMs. The workspace is handed on, not freed: the driver wipes freed memory in the
    /// background, and the next tenant's traffic would be timed a tenth too slow.
    pub fn plan(
        &mut self,
        id: TenantId,
        setup: &TenantSetup,
        draft: Draft,
        stream: &Stream,
    ) -> Result<(Plan, Allotment, Workspace), GpuError> {
        let scratch = scratch_for(self.hardware.limits().l2, self.most_scratch, &draft.recipes);
        let mut workspace = Workspace::new(&self.hardware, scratch)?;
        let Timed { recipes, whole, here } = self.measure(id, setup, &draft, &mut workspace, stream)?;
        let copies = CopyTimes::measure(&self.hardware, &draft.tasks)?;
        let [whole, here] = [whole, here].map(|kernels| -> Vec<Nanos> {
            let time = |task: &Task| match *task {
                Task::Kernel(position) => Nanos(kernels[position].round() as u64),
                Task::Copy { bytes, to_host } => copies.of(bytes, to_host),
            };
            draft.tasks.iter().map(time).collect()
        });
        let [worths, estimates] = [&whole, &here].map(|times| paced(setup, times, self.latency.call));
        // A driver that will not say costs the slices some speed, and no more.
        let across = |size| clusters_across(&self.hardware, stream, size).unwrap_or(stream.sms().0 / size);
        let map = PieceMap::new(&setup.work, setup.cut, stream.sms(), across);
        let pieces = map.pieces(|op| {
            let (blocks, traffic) = match draft.tasks[op] {
                Task::Kernel(position) => {
                    (recipes[position].geometry.blocks.into(), recipes[position].traffic())
                }
                Task::Copy { .. } => (0, Bytes::ZERO),
            };
            let idle = setup.work.ops[op].exposed_gap(here[op], estimates[op]);
            PieceRun { worth: worths[op], blocks, traffic, idle, ..PieceRun::timed(1, estimates[op]) }
        });
        let ops = setup.work.ops.iter().enumerate();
        let hidden_gaps = ops.map(|(index, op)| op.hidden_gap(here[index], estimates[index])).collect();
        let tasks = draft.tasks.into_iter().zip(here).collect();
        Ok((
            Plan { id, setup: setup.clone(), map, tasks, hidden_gaps, recipes, scratch },
            Allotment { sms: stream.sms(), pieces },
            workspace,
        ))
    }

    /// Sizes the kernels on the whole card, and times them on `stream` too.
    fn measure(
        &mut self,
        id: TenantId,
        setup: &TenantSetup,
        draft: &Draft,
        workspace: &mut Workspace,
        stream: &Stream,
    ) -> Result<Timed, GpuError> {
        let (hardware, stopwatch) = (&self.hardware, &self.stopwatch);
        let load = |recipe: &Recipe| Loaded::new(hardware, *recipe);
        let mut kernels = draft.recipes.iter().map(load).collect::<Result<Vec<_>, _>>()?;
        self.confirm(id, &kernels, stream)?;
        let whole = Sizer { hardware, stopwatch, workspace }.size(&mut kernels, &draft.aims)?;
        let mut here = whole.clone();
        if stream.sms() != hardware.limits().sms {
            for (kernel, _) in
                kernels.iter_mut().zip(&draft.persistent).filter(|(_, persistent)| **persistent)
            {
                kernel.recipe = shrink_grid(kernel.recipe, hardware.limits().sms, stream.sms());
            }
            here = stopwatch.steady_time(stream, workspace, &kernels)?;
        }
        workspace.audit(&setup.name)?;
        self.warn(setup, draft, &kernels, &whole)?;
        Ok(Timed { recipes: kernels.iter().map(|kernel| kernel.recipe).collect(), whole, here })
    }

    /// The profile's rules have passed these kernels, but the driver has the last word on clusters.
    fn confirm(&self, id: TenantId, kernels: &[Loaded], stream: &Stream) -> Result<(), GpuError> {
        for Loaded { recipe: Recipe { geometry, .. }, function, .. } in kernels {
            let needed = if geometry.cooperative { geometry.blocks / geometry.cluster } else { 1 };
            if geometry.cluster > 1 && function.clusters_at_once(geometry, stream)? < needed {
                let reason = format!(
                    "{needed} clusters of {} such blocks do not fit on these {} SMs at once; use smaller clusters or more SMs",
                    geometry.cluster,
                    stream.sms()
                );
                return Err(GpuError::Unsupported { tenant: Some(id), reason });
            }
        }
        Ok(())
    }

    fn warn(
        &mut self,
        setup: &TenantSetup,
        draft: &Draft,
        kernels: &[Loaded],
        times: &[f64],
    ) -> Result<(), DriverError> {
        let name = &setup.name;
        let (mut asked, mut on_card, mut on_host) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
        for (op, task) in setup.work.ops.iter().zip(&draft.tasks) {
            let &Task::Kernel(position) = task else { continue };
            if let Some(Aim::Wave { solo, .. } | Aim::StandIn { solo }) = draft.aims[position] {
                asked += solo * u64::from(op.repeat);
                on_card += Nanos(times[position] as u64) * u64::from(op.repeat);
                on_host += self.latency.call * u64::from(op.repeat);
            }
        }
        let found = on_card.max(on_host);
        let tolerance = if setup.work.traced_on.is_some() { 10 } else { 50 };
        if (found - asked).max(asked - found) > asked / tolerance {
            self.warnings.push(format!(
                "the kernels of {name:?} take {found} here instead of {asked}: a launch takes at least {}, and a busy card cannot be timed",
                self.latency.call.max(Nanos(self.stopwatch.gap as u64))
            ));
        }
        for Loaded { recipe, function, .. } in kernels {
            let (asked, found) = (recipe.registers, function.registers()?);
            if crate::kernels::allotted(asked) != crate::kernels::allotted(found) {
                self.warnings
                    .push(format!("a kernel of {name:?} has {found} registers here instead of {asked}"));
                break;
            }
        }
        Ok(())
    }
}

/// The same work in the grid that a persistent kernel would launch on fewer SMs.
fn shrink_grid(recipe: Recipe, whole: SmCount, here: SmCount) -> Recipe {
    let blocks = resized(recipe.geometry.blocks, recipe.geometry.cluster, whole, here);
    let mut shrunk = recipe.scaled(f64::from(recipe.geometry.blocks) / f64::from(blocks));
    shrunk.geometry.blocks = blocks;
    shrunk
}

/// What each launch adds to a job's time, given what it takes of the card: more, where the card
/// has to wait for the host to issue it.
fn paced(setup: &TenantSetup, times: &[Nanos], call: Nanos) -> Vec<Nanos> {
    let (mut issued, mut ended) = (Nanos::ZERO, Nanos::ZERO);
    let pace = |(op, &time): (&cotenant_core::Op, &Nanos)| {
        let (repeat, before) = (u64::from(op.repeat), ended);
        issued = op.sync.map_or(issued, |before| ended.max(issued + before));
        let first_issued = issued + op.host_gap;
        issued += op.host_gap.max(call) * repeat;
        let last_issued = issued - op.host_gap.max(call) + op.host_gap;
        ended = (ended.max(first_issued) + time * repeat).max(last_issued + time);
        ((ended - before) / repeat).max(Nanos(1))
    };
    setup.work.ops.iter().zip(times).map(pace).collect()
}
