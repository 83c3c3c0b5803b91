//! Placement of thread block clusters: each within one GPC, its blocks on different SMs.

use cotenant_scenario::Profile;

use super::placement::water_level;
use super::sm_set::SmSet;
use super::state::Engine;

/// A count for each SM, or for each GPC.
type Counts = [u32; Profile::MAX_SMS as usize];

impl Engine {
    pub(super) fn place_clusters(&mut self, stream: u32, sms: SmSet) {
        let launch = &self.launches[stream as usize];
        let (size, mut blocks) = (launch.grid.cluster, launch.unplaced);
        let mut rooms: Counts = [0; _];
        for first in (sms & self.open).iter() {
            let bank = &self.banks[first];
            rooms[first..first + bank.sms as usize].fill(bank.room.holds(&launch.grid.footprint));
        }
        let late = blocks < launch.grid.blocks;
        let (clusters, dealt) = deal(&self.gpcs, &rooms, size, blocks.div_ceil(size), late);
        if dealt == 0 || (launch.grid.cooperative && dealt * size < blocks) {
            return;
        }
        let mut placed: Counts = [0; _];
        for (gpc, &count) in self.gpcs.iter().zip(&clusters).filter(|&(_, &count)| count > 0) {
            let here = blocks.min(count * size);
            spread(*gpc, &rooms, count, here, &mut placed);
            blocks -= here;
        }
        let mut first = 0;
        while first < self.banks.len() {
            let bank = &placed[first..first + self.banks[first].sms as usize];
            let alike = bank.iter().take_while(|&&count| count == bank[0]).count();
            if alike < bank.len() {
                self.split(first, alike as u32);
            }
            self.admit(stream, first, placed[first]);
            first += alike;
        }
    }
}

/// Deals out up to `wanted` clusters, each to the GPC that has the most room left for each of its SMs.
/// GPCs come free one after another, so `late` clusters, which had to wait, first fill half of each in turn.
/// Returns the clusters of each GPC, and their sum.
fn deal(gpcs: &[SmSet], rooms: &Counts, size: u32, wanted: u32, late: bool) -> (Counts, u32) {
    let (mut capacity, mut total, mut sms, mut clusters): (Counts, Counts, Counts, Counts) =
        ([0; _], [0; _], [0; _], [0; _]);
    for (index, gpc) in gpcs.iter().enumerate() {
        total[index] = gpc.iter().map(|sm| rooms[sm]).sum();
        sms[index] = gpc.iter().filter(|&sm| rooms[sm] > 0).count() as u32;
        // An SM takes at most one block of each cluster.
        let fits = |&count: &u32| gpc.iter().map(|sm| rooms[sm].min(count)).sum::<u32>() >= count * size;
        if sms[index] >= size {
            capacity[index] = (1..=total[index] / size).rev().find(fits).unwrap_or(0);
        }
    }
    let all = capacity[..gpcs.len()].iter().sum();
    if all <= wanted {
        return (capacity, all);
    }
    let mut undealt = wanted;
    for gpc in (0..gpcs.len()).rev().filter(|_| late) {
        clusters[gpc] = (capacity[gpc] / 2).min(undealt);
        undealt -= clusters[gpc];
    }
    for _ in 0..undealt {
        let left = |gpc: usize| total[gpc] - (clusters[gpc] + 1) * size;
        let with_room = (0..gpcs.len()).filter(|&gpc| clusters[gpc] < capacity[gpc]);
        let roomiest = with_room
            .reduce(|best, gpc| if left(gpc) * sms[best] > left(best) * sms[gpc] { gpc } else { best });
        clusters[roomiest.expect("there is room for more than are wanted")] += 1;
    }
    (clusters, wanted)
}

/// Spreads the `blocks` of so many clusters over a GPC, the SMs with the most room first.
fn spread(gpc: SmSet, rooms: &Counts, clusters: u32, blocks: u32, placed: &mut Counts) {
    let usable = gpc.iter().map(|sm| (1, rooms[sm]));
    let deepest = usable.clone().map(|(_, room)| room).max().unwrap_or(0);
    let all: u32 = usable.clone().map(|(_, room)| room).sum();
    let level = if all <= blocks { 0 } else { water_level(usable, deepest, blocks).0 };
    let mut left = blocks;
    for level in (0..=level).rev() {
        for sm in gpc.iter() {
            let more = (rooms[sm].saturating_sub(level).min(clusters) - placed[sm]).min(left);
            placed[sm] += more;
            left -= more;
        }
    }
}
