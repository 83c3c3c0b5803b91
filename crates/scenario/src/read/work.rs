//! The forms of `work`.

use std::sync::Arc;

use cotenant_core::{Action, Demand, Kernel, Math, Nanos, Op, Ratio, TileSharing, Workload};

use super::fields::Fields;
use super::llm::Source;
use super::{Reader, span_of};
use crate::Llm;
use crate::limits::MAX_DURATION;
use crate::profile::PORTABLE_CLUSTER;
use crate::syntax::{Node, Shape};
use crate::timed::Timed;

const MATHS: &[(&str, Math)] = &[("Fp32", Math::Fp32), ("Tensor", Math::Tensor)];
const SHARINGS: &[(&str, TileSharing)] =
    &[("Global", TileSharing::Global), ("Dsmem", TileSharing::Dsmem), ("Multicast", TileSharing::Multicast)];

// What CUDA allows on every card from sm86 up.
const MAX_BLOCKS: u32 = i32::MAX as u32;
const MAX_THREADS: u32 = 1024;
const MAX_REGISTERS: u32 = 255;
const MAX_CLUSTER: u32 = 16;
/// Some years of the fastest card's tensor cores.
const MAX_FLOPS: f64 = 1e23;

/// A job, and the file or the language model that it came from.
pub(super) type Work = (Arc<Workload>, Option<String>, Option<Arc<Llm>>);

impl Reader<'_> {
    pub(super) fn work(&self, node: &Node, source: Option<&Source>) -> Option<Work> {
        let (form, mut fields) = self.variant(node, &["Timed", "Kernels", "File", "Llm"])?;
        let inline = |ops| (Arc::new(Workload { ops, traced_on: None }), None, None);
        let work = match form {
            "Timed" => self.timed(node, &mut fields, Timed::typical_pieces).map(inline),
            "Kernels" => self.ops(&mut fields).map(inline),
            "Llm" => self
                .llm(node, &mut fields, source)
                .map(|llm| (Arc::new(llm.usual_request()), None, Some(Arc::new(llm)))),
            _ => self.workload_file(&mut fields),
        };
        fields.finish();
        work
    }

    fn workload_file(&self, fields: &mut Fields<'_, '_>) -> Option<Work> {
        let node = fields.need_leading("path", "\"workload.ron\"")?;
        let path = self.text(node)?;
        match self.files.workload(path) {
            Ok(workload) => Some((workload, Some(path.to_owned()), None)),
            Err(error) => self.refuse(node.span, error.message, error.remedy),
        }
    }

    /// `usual` gives the pieces of a time, if they are left out.
    fn timed(&self, node: &Node, fields: &mut Fields<'_, '_>, usual: fn(Nanos) -> u32) -> Option<Vec<Op>> {
        let solo =
            fields.need_leading("solo", "\"13ms\"").and_then(|node| self.lasting(node, "the solo time"));
        let count = fields.get("pieces", |node| self.whole(node, 1..=u32::MAX));
        let most_repeats = if count.unwrap_or(1) == 1 { u32::MAX } else { Timed::MOST_REPEATS_IN_PIECES };
        let repeat = fields.get("repeat", |node| self.whole(node, 1..=most_repeats)).unwrap_or(1);
        let memory = fields.get("memory_pct", |node| self.percent(node)).unwrap_or(Ratio::ZERO);
        let host_gap = self.host_gap(fields);
        let solo = solo?;
        let count = count.unwrap_or(if repeat > Timed::MOST_REPEATS_IN_PIECES { 1 } else { usual(solo) });
        let pieces = u64::from(count);
        if solo > MAX_DURATION {
            return self.refuse(
                span_of(node, "solo"),
                "the solo time is past the limit of 366 days",
                "check its unit",
            );
        }
        if pieces > solo.0 {
            let message = format!("{solo} in {pieces} pieces leaves each less than a nanosecond");
            return self.refuse(
                span_of(node, "pieces"),
                message,
                "use fewer pieces: a kernel takes microseconds",
            );
        }
        Some(Timed { solo, pieces: count, memory, host_gap, repeat }.ops())
    }

    fn ops(&self, fields: &mut Fields<'_, '_>) -> Option<Vec<Op>> {
        const EXAMPLE: &str = "[(blocks: 160, threads: 256, flops: 6.5e10)]";
        let node = fields.need_leading("kernels", EXAMPLE)?;
        match self.list(node)? {
            [] => self.refuse(node.span, "the job has no kernels", format!("list some, as in `{EXAMPLE}`")),
            items => self.each(items, |item| self.op(item)).map(|ops| ops.concat()),
        }
    }

    fn op(&self, node: &Node) -> Option<Vec<Op>> {
        let (form, mut fields) = match node.shape {
            Shape::Group(Some(_), _) => {
                self.variant(node, &["Kernel", "CopyToDevice", "CopyToHost", "Timed"])?
            }
            _ => ("Kernel", self.record(node, "Kernel")?),
        };
        let op = if form == "Timed" {
            self.timed(node, &mut fields, |_| 1)
        } else {
            let action = match form {
                "Kernel" => self.kernel(node, &mut fields).map(Action::Kernel),
                _ => self.copy(&mut fields, form == "CopyToHost"),
            };
            let repeat = fields.get("repeat", |node| self.whole(node, 1..=u32::MAX)).unwrap_or(1);
            let host_gap = self.host_gap(&mut fields);
            action.map(|action| vec![Op { action, repeat, host_gap, sync: None }])
        };
        fields.finish();
        op
    }

    fn host_gap(&self, fields: &mut Fields<'_, '_>) -> Nanos {
        fields.get("host_gap", |node| self.time(node)).unwrap_or_default()
    }

    fn copy(&self, fields: &mut Fields<'_, '_>, to_host: bool) -> Option<Action> {
        let bytes = self.some_size(fields.need_leading("bytes", "\"64MiB\"")?, "the copy's size")?;
        Some(Action::Copy { bytes, to_host, traced_gb_s: None })
    }

    fn kernel(&self, node: &Node, fields: &mut Fields<'_, '_>) -> Option<Kernel> {
        let blocks = fields.need("blocks", "160").and_then(|node| self.whole(node, 1..=MAX_BLOCKS));
        let threads = fields.need("threads", "256").and_then(|node| self.whole(node, 1..=MAX_THREADS));
        let demand = self.demand(node, fields);
        let mut kernel = Kernel::plain(blocks.unwrap_or(1), threads.unwrap_or(1), demand);
        fields.fill("registers", &mut kernel.registers, |node| self.whole(node, 1..=MAX_REGISTERS));
        fields.fill("shared_memory", &mut kernel.shared_memory, |node| self.size(node));
        fields.fill("cluster", &mut kernel.cluster, |node| self.whole(node, 1..=MAX_CLUSTER));
        fields.fill("non_portable_cluster", &mut kernel.non_portable_cluster, |node| self.flag(node));
        fields.fill("cooperative", &mut kernel.cooperative, |node| self.flag(node));
        let (blocks, cluster) = (blocks?, kernel.cluster);
        if cluster > PORTABLE_CLUSTER && !kernel.non_portable_cluster {
            let message = format!("a cluster of {cluster} is past the portable limit of {PORTABLE_CLUSTER}");
            return self.refuse(span_of(node, "cluster"), message, "add `non_portable_cluster: true`");
        }
        if !blocks.is_multiple_of(cluster) {
            let message = format!("{blocks} blocks do not make whole clusters of {cluster}");
            let remedy = format!("use a multiple of {cluster}, such as {}", blocks.next_multiple_of(cluster));
            return self.refuse(span_of(node, "blocks"), message, remedy);
        }
        threads.map(|_| kernel)
    }

    fn demand(&self, node: &Node, fields: &mut Fields<'_, '_>) -> Demand {
        let counted = Demand::Counted {
            flops: fields.get("flops", |node| self.number(node, 0.0..=MAX_FLOPS)).unwrap_or_default(),
            math: fields.get("math", |node| self.choice(node, MATHS)).unwrap_or_default(),
            bytes: fields.get("bytes", |node| self.size(node)).unwrap_or_default(),
            working_set: fields.get("working_set", |node| self.some_size(node, "the working set")),
        };
        let Some(tiles) = fields.get("tiles", |node| self.tiles(node)) else { return counted };
        for name in ["flops", "math", "bytes", "working_set"] {
            if let Some(value) = node.field(name) {
                let message = "the work of a kernel with `tiles` follows from its tiles";
                self.report(value.span, message, format!("remove `{name}` or `tiles`"));
            }
        }
        tiles
    }

    fn tiles(&self, node: &Node) -> Option<Demand> {
        let mut fields = self.record(node, "Tiles")?;
        let sharing = fields.need("sharing", "Multicast").and_then(|node| self.choice(node, SHARINGS));
        let tile = fields.need("size", "\"16KiB\"").and_then(|node| self.some_size(node, "the tile's size"));
        let tiles = fields.need("count", "64").and_then(|node| self.whole(node, 1..=u32::MAX));
        let reuse = fields.get("reuse", |node| self.whole(node, 1..=u32::MAX)).unwrap_or(1);
        fields.finish();
        Some(Demand::Tiles { sharing: sharing?, tile: tile?, tiles: tiles?, reuse })
    }
}
