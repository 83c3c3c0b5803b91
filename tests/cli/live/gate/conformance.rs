//! The checks of `selftest` for programs, on the daemon with real processes.

use cotenant_core::{Action, Bytes, Card, Command, Event, Findings, Gpu, GpuError, Nanos, Setup, Timeouts};
use cotenant_live::{Daemon, Settings};
use cotenant_scenario::Profile;
use cotenant_study::selftest::{Outcome, Subject, checks};

use super::{Program, Rig, stubbed};

/// A daemon that starts a program for each tenant, and has no scheduler.
struct Live {
    profile: Profile,
    programs: Vec<Program>,
    daemon: Daemon,
    rig: Rig,
}

impl Live {
    fn new() -> Self {
        let rig = Rig::idle();
        let settings = Settings {
            socket: Some(rig.socket()),
            group: None,
            gpu: None,
            budget: Some(Bytes::gib(1)),
            observe: false,
            max_tenants: 2,
            min_residency: None,
            host_budget: None,
            timeouts: Timeouts::default(),
            presets: Default::default(),
            metrics: None,
            mps: None,
        };
        let daemon = Daemon::open(&settings, |_| {}).unwrap();
        Self { profile: Profile::built_in("h200").unwrap(), programs: Vec::new(), daemon, rig }
    }

    /// Admits whoever joins, until there is such an event.
    fn serve_until(&mut self, is_due: impl Fn(&Event) -> bool) -> Result<(), GpuError> {
        loop {
            let (mut events, patience) = (Vec::new(), Nanos::seconds(60));
            assert!(self.wait(patience, &mut events)? < patience);
            for event in &events {
                if let Event::Joined { tenant } = *event {
                    self.submit(&Command::Load { tenant, bytes: Bytes::ZERO })?;
                }
            }
            if events.iter().any(&is_due) {
                return Ok(());
            }
        }
    }
}

impl Gpu for Live {
    /// The first tenant begins its job once the second, which is promised something, is there.
    fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError> {
        let (header, op) = (self.daemon.cards()[0].header(), &setup.tenants[0].work.ops[0]);
        let Action::Wave { solo, .. } = op.action else {
            panic!("the stub's program launches timed kernels")
        };
        let work = format!("jobs=1 kernels={} kernel={} cue=1", op.repeat, solo.0 / 1000);
        self.programs.push(self.rig.exec(&format!("--name a -- {} {work}", stubbed("a", "launcher"))));
        self.serve_until(|event| matches!(event, Event::Joined { .. }))?;
        self.programs
            .push(self.rig.exec(&format!("--name b --deadline 1s -- {} jobs=0", stubbed("b", "launcher"))));
        self.serve_until(|event| matches!(event, Event::Arrived { tenant, .. } if tenant.0 == 1))?;
        self.programs[0].say("go");
        self.serve_until(|event| matches!(event, Event::Arrived { tenant, .. } if tenant.0 == 0))?;
        Ok(Card {
            turn: header.config.turn,
            name: header.device,
            sms: header.sms,
            free: header.config.vram.capacity,
            contexts: header.config.vram.contexts,
            handover: header.config.handover,
            tenants: Vec::new(),
            warnings: header.warnings,
        })
    }

    fn submit(&mut self, command: &Command) -> Result<(), GpuError> {
        self.daemon.cards()[0].submit(std::slice::from_ref(command));
        Ok(())
    }

    fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError> {
        let now = self.daemon.wait(until).unwrap();
        self.daemon.cards()[0].take_events(events);
        Ok(now)
    }

    fn finish(&mut self) -> Result<Findings, GpuError> {
        self.daemon.finish().unwrap();
        Ok(Findings::default())
    }
}

impl Subject for Live {
    fn backend(&self) -> &'static str {
        "live"
    }

    fn layout(&self) -> &Profile {
        &self.profile
    }

    fn fresh(&mut self) -> &mut dyn Gpu {
        self
    }

    fn runs_programs(&self) -> bool {
        true
    }
}

#[test]
fn the_daemon_conforms() {
    let programs = checks().filter(|check| check.name.starts_with("programs/"));
    let findings: Vec<_> = programs.map(|check| check.run(&mut Live::new(), None)).collect();
    assert!(findings.len() > 2 && findings.iter().all(|it| it.outcome == Outcome::Passed), "{findings:#?}");
}
