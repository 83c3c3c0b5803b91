//! Which of the folder's cards a process sees, and by what numbers.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::folder;

pub const PRIMARY: usize = 1;
const INVALID_DEVICE: i32 = 101;

/// The card behind each of CUDA's devices.
pub static VISIBLE: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let count = folder::cards();
    if count < 2 {
        return vec![0];
    }
    let mut order: Vec<usize> = folder::read("order").split(',').filter_map(|it| it.parse().ok()).collect();
    if order.is_empty() || std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|it| it == "PCI_BUS_ID") {
        order = (0..count).collect();
    }
    // A client of MPS sees the server's cards.
    let server = std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").map(|it| PathBuf::from(it).join("control"));
    let of_server = server.and_then(|control| std::fs::read_to_string(control).ok());
    let Some(list) = of_server.or_else(|| std::env::var("CUDA_VISIBLE_DEVICES").ok()) else { return order };
    let card = |name: &str| match name.parse::<usize>() {
        Ok(ordinal) => order.get(ordinal).copied(),
        Err(_) => (0..count).find(|&card| name.len() > 4 && uuid(card).starts_with(name)),
    };
    list.split(',').map_while(card).collect()
});

/// Every byte of a card's UUID.
pub fn uuid_byte(card: usize) -> u8 {
    0xab + card as u8
}

pub fn uuid(card: usize) -> String {
    format!("GPU-{}", [4, 2, 2, 2, 6].map(|bytes| format!("{:x}", uuid_byte(card)).repeat(bytes)).join("-"))
}

pub fn card_of(device: i32) -> Result<usize, i32> {
    VISIBLE.get(device as usize).copied().ok_or(INVALID_DEVICE)
}

/// The handle of a device's primary context. Those of its default streams have the same high bits.
pub fn primary(device: i32) -> usize {
    PRIMARY | (device as usize) << 56
}

/// The device of a context.
pub fn device_of(context: usize) -> i32 {
    (context >> 56) as i32
}
