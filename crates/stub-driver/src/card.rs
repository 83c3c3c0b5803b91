//! The cards that the stub can be.

/// Of CUDA.
pub fn version() -> i32 {
    std::env::var("STUB_VERSION").map_or(13000, |text| text.parse().unwrap())
}

pub struct Card {
    pub name: String,
    pub architecture: i32,
    pub gpcs: Vec<u32>,
    pub threads_per_sm: u32,
    pub blocks_per_sm: u32,
    pub shared_per_sm: u32,
    pub l2: u32,
    pub memory: u64,
    /// Bytes a nanosecond.
    pub bandwidth: f64,
}

impl Card {
    /// Cycles a nanosecond.
    pub const CLOCK: f64 = 1.5;

    pub fn from_environment() -> Self {
        let setting = |name| std::env::var(name).ok();
        let name = setting("STUB_CARD").unwrap_or("sm90".into());
        let mut card = Self::of(name["sm".len()..].parse().unwrap());
        card.name = setting("STUB_NAME").unwrap_or(card.name);
        if let Some(gpcs) = setting("STUB_GPCS") {
            card.gpcs = gpcs.split(',').map(|sms| sms.parse().unwrap()).collect();
        }
        if let Some(mib) = setting("STUB_MIB") {
            card.memory = mib.parse::<u64>().unwrap() << 20;
        }
        card
    }

    fn of(architecture: i32) -> Self {
        let name = format!("Stub sm{architecture}");
        match architecture {
            90 | 100 => Self {
                name,
                architecture,
                gpcs: vec![16, 16, 18, 18],
                threads_per_sm: 2048,
                blocks_per_sm: 32,
                shared_per_sm: 228 << 10,
                l2: 4 << 20,
                memory: 24 << 30,
                bandwidth: 2000.0,
            },
            _ => Self {
                name,
                architecture,
                gpcs: vec![8; 5],
                threads_per_sm: 1536,
                blocks_per_sm: if architecture < 89 { 16 } else { 24 },
                shared_per_sm: 100 << 10,
                l2: if architecture < 89 { 4 << 20 } else { 32 << 20 },
                memory: 8 << 30,
                bandwidth: 400.0,
            },
        }
    }

    pub fn sms(&self) -> u32 {
        self.gpcs.iter().sum()
    }

    pub fn gpc_of(&self, sm: u32) -> usize {
        (1..=self.gpcs.len()).position(|count| sm < self.gpcs[..count].iter().sum()).unwrap_or(0)
    }

    /// The SMs in the order in which splits hand them out: whole eights of each GPC first.
    pub fn split_order(&self) -> Vec<u32> {
        let mut sms: Vec<u32> = (0..self.sms()).collect();
        sms.sort_by_key(|&sm| {
            let gpc = self.gpc_of(sm);
            sm - self.gpcs[..gpc].iter().sum::<u32>() >= self.gpcs[gpc] / 8 * 8
        });
        sms
    }

    /// The size of the groups that a split makes when asked for at least so many.
    pub fn group_size(&self, least: u32, fine: bool) -> u32 {
        match (self.architecture, fine) {
            (90.., false) => least.max(1).next_multiple_of(8),
            (90.., true) => least.max(1).next_multiple_of(2),
            _ => least.max(4).next_multiple_of(2),
        }
    }

    pub fn occupancy(&self, threads: u32, registers: u32, shared: u32) -> u32 {
        let warps = (self.threads_per_sm / 32).min(512 / registers.next_multiple_of(8) * 4);
        let by_shared = self.shared_per_sm / (shared.next_multiple_of(128) + 1024);
        (warps / threads.div_ceil(32)).min(by_shared).min(self.blocks_per_sm)
    }

    /// By its number in cuda.h.
    pub fn attribute(&self, attribute: i32) -> Option<i32> {
        Some(match attribute {
            13 => (Self::CLOCK * 1e6) as i32,
            16 => self.sms() as i32,
            36 => (self.bandwidth * 1e6 / 256.0) as i32,
            37 => 1024,
            38 => self.l2 as i32,
            39 => self.threads_per_sm as i32,
            75 => self.architecture / 10,
            76 => self.architecture % 10,
            81 => self.shared_per_sm as i32,
            82 => 65536,
            97 => self.shared_per_sm as i32 - 1024,
            102 | 103 => 1,
            106 => self.blocks_per_sm as i32,
            120 => (self.architecture >= 90).into(),
            _ => return None,
        })
    }
}
