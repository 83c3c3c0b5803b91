//! The embedded PTX, and how it is made to occupy a given number of registers.

use std::fmt::Write;

use cotenant_core::{Math, TileSharing};

/// The fewest registers that a tenant kernel has; they never limit occupancy.
pub const LEAST_REGISTERS: u32 = 32;
/// The most that a thread can have.
pub const MOST_REGISTERS: u32 = 255;

/// A kernel, by the name of its entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: &'static str,
    ptx: &'static str,
}

macro_rules! entry {
    ($name:literal) => {
        entry!($name in $name)
    };
    ($name:literal in $file:literal) => {
        Entry { name: $name, ptx: include_str!(concat!("../../kernels/ptx/", $file, ".ptx")) }
    };
}

impl Entry {
    pub const FILL: Self = entry!("fill" in "probes");
    pub const VERIFY: Self = entry!("verify" in "probes");
    pub const LINGER: Self = entry!("linger" in "probes");
    pub const ABSENCES: Self = entry!("absences" in "probes");
    pub const HEAVY: Self = entry!("heavy");

    pub fn work(math: Math) -> Self {
        match math {
            Math::Fp32 => entry!("fp32"),
            Math::Tensor => entry!("tensor"),
        }
    }

    pub fn tiles(sharing: TileSharing) -> Self {
        match sharing {
            TileSharing::Global => entry!("global_tiles"),
            TileSharing::Dsmem => entry!("dsmem_tiles"),
            TileSharing::Multicast => entry!("multicast_tiles"),
        }
    }

    /// Its PTX, for a count of registers from [`allotted`].
    ///
    /// PTX can cap a kernel's registers but not raise them. So a path that never runs gets volatile
    /// loads of that many values followed by their stores, which the assembler may not reorder.
    pub fn ptx(&self, registers: u32) -> String {
        const MARK: &str = "// ballast ";
        let Some((before, rest)) = self.ptx.split_once(MARK).filter(|_| registers > LEAST_REGISTERS) else {
            return self.ptx.into();
        };
        let (pointer, after) = rest.split_once('\n').unwrap_or((rest, ""));
        // The assembler needs a few more for the address and for itself.
        let values = registers - 7;
        let mut text = before.replace(".maxnreg 32", &format!(".maxnreg {registers}"));
        writeln!(text, "{{ .reg .u32 held<{values}>;").ok();
        for value in 0..values {
            writeln!(text, "ld.volatile.global.u32 held{value}, [{}+{}];", pointer.trim(), 8 * value).ok();
        }
        for value in 0..values {
            writeln!(text, "st.volatile.global.u32 [{}+{}], held{value};", pointer.trim(), 8 * value + 4)
                .ok();
        }
        text + "}\n" + after
    }
}

/// The registers that a thread asking for so many is given: they go in eights.
pub fn allotted(registers: u32) -> u32 {
    registers.clamp(LEAST_REGISTERS, MOST_REGISTERS).next_multiple_of(8).min(MOST_REGISTERS)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn assembled_registers(ptx: &str, card: &str) -> u32 {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("in.ptx"), ptx).unwrap();
        let output = Command::new(std::env::var_os("PTXAS").unwrap_or("ptxas".into()))
            .args(["-v", "-arch", card, "in.ptx"])
            .current_dir(&folder)
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && log.contains(" 0 bytes spill stores"), "{log}");
        log.split_once("Used ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    }

    #[test]
    #[ignore = "needs ptxas, on the PATH or named by PTXAS"]
    fn ballast_gives_the_registers_asked_for() {
        let everywhere = [Entry::work(Math::Fp32), Entry::work(Math::Tensor)];
        let cases = everywhere.into_iter().flat_map(|entry| [(entry, "sm_86"), (entry, "sm_90")]);
        for (entry, card) in cases.chain([(Entry::tiles(TileSharing::Multicast), "sm_90")]) {
            for registers in [32, 40, 64, 104, 168, 255] {
                let found = assembled_registers(&entry.ptx(registers), card);
                assert_eq!(allotted(found), registers, "{} on {card} has {found}", entry.name);
            }
        }
    }
}
