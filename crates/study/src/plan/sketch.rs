//! A scenario from the little that someone may know: a periodic job, and a long one beside it.

use cotenant_core::Nanos;
use cotenant_scenario::Profile;
use cotenant_scenario::quantity::exact_nanos;

/// A model's job is many short kernels. Stream priority does worse with many than with one, so this is
/// the careful guess.
const FOREGROUND_KERNELS: u64 = 100;
const SHORTEST_KERNEL: Nanos = Nanos::micros(50);

/// A periodic foreground job and a backlogged background one. Times are those alone on the whole card.
#[derive(Clone, Copy, Debug)]
pub struct Sketch {
    /// One foreground job.
    pub foreground: Nanos,
    /// Its period.
    pub every: Nanos,
    /// Its deadline, if that is not the period.
    pub deadline: Option<Nanos>,
    /// One background job.
    pub background: Nanos,
    /// The length of the pieces that it can be cut into, if it can be.
    pub piece: Option<Nanos>,
    /// The background's floor, in percent.
    pub floor_pct: Option<f64>,
}

impl Sketch {
    /// The scenario's text, on the first built-in card.
    pub fn scenario(&self) -> String {
        let kernels = (self.foreground.0 / SHORTEST_KERNEL.0).clamp(1, FOREGROUND_KERNELS);
        let pieces = self.piece.map_or(1, |piece| (self.background.0 / piece.0.max(1)).max(1));
        let floor = self
            .floor_pct
            .map_or(String::new(), |pct| format!("\n            minimum_background_progress_pct: {pct},"));
        // A floor is judged on finished pieces, so its window must hold several.
        let window = whole_seconds(self.background / pieces * 10).max(whole_seconds(self.every * 10));
        let duration =
            (self.every * 1000).max(self.background * 100).min(Nanos::seconds(30)).max(window * 10);
        let [foreground, every, deadline, background, window, duration] = [
            self.foreground,
            self.every,
            self.deadline.unwrap_or(self.every),
            self.background,
            window,
            whole_seconds(duration),
        ]
        .map(exact_nanos);
        let device = Profile::BUILT_IN[0];
        format!(
            r#"Scenario(
    device: "{device}",
    duration: "{duration}",
    tenants: [
        (
            name: "foreground",
            arrivals: Every("{every}"),
            deadline: "{deadline}",
            work: Timed(solo: "{foreground}", pieces: {kernels}),
        ),
        (
            name: "background",
            arrivals: Backlogged,{floor}
            progress_window: "{window}",
            work: Timed(solo: "{background}", pieces: {pieces}),
        ),
    ],
)
"#
        )
    }
}

fn whole_seconds(time: Nanos) -> Nanos {
    Nanos::seconds(1) * time.0.div_ceil(Nanos::seconds(1).0)
}
