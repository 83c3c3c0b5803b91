//! The catalogue, and the ways to name a card.

use cotenant_core::{Bytes, SmCount};
use cotenant_scenario::profile::{CardError, Datasheet, Present, Source, datasheet, same_card};
use cotenant_scenario::{Profile, load_profile, parse, to_text_moved};

fn found(name: &str) -> String {
    Datasheet::find(name).unwrap_or_else(|error| panic!("{name}: {error}")).id
}

fn refusal(name: &str) -> String {
    load_profile(name).expect_err(name).to_string()
}

#[test]
fn every_row_is_found_by_its_names_and_makes_a_sound_profile() {
    for card in Datasheet::all() {
        assert_eq!(found(&card.id), card.id);
        assert_eq!(Datasheet::find(&card.name).unwrap().name, card.name);
        let profile = card.profile();
        assert_eq!((profile.validate(), &profile.name), (Ok(()), &card.name));
        let peaks = profile.peak_rates().unwrap();
        assert_eq!(peaks, card.rates(profile.sms()), "{}", card.id);
        // A slip in a row shows as an SM that has neither 64 nor 128 lanes.
        let lanes = peaks.fp32 / 2e6 / f64::from(profile.sms().0) / *profile.compute.clock_mhz;
        let expected = if profile.compute_capability <= (8, 0) { 64.0 } else { 128.0 };
        assert!((lanes / expected - 1.0).abs() < 0.05, "{}: {lanes} lanes", card.id);
        assert!((0.8..0.97).contains(&(profile.peak_gb_s() * 1e9 / peaks.bandwidth)), "{}", card.id);
    }
}

#[test]
fn names_are_found_as_people_and_drivers_write_them() {
    for (id, names) in [
        ("rtx4090", &["RTX 4090", "4090", "NVIDIA GeForce RTX 4090", "geforce_rtx-4090", "RTX4090 24GB"][..]),
        ("rtx4090-laptop", &["NVIDIA GeForce RTX 4090 Laptop GPU", "4090 mobile"]),
        ("rtx4070ti", &["NVIDIA GeForce RTX 4070 Ti", "4070Ti"]),
        ("rtx4070ti-super", &["NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"]),
        ("rtx4060ti", &["NVIDIA GeForce RTX 4060 Ti", "4060 Ti 8G"]),
        ("rtx4060ti-16gb", &["RTX 4060 Ti 16 GB", "RTX 4060 Ti (16GB)", "4060ti16gb"]),
        ("t4", &["Tesla T4", "NVIDIA T4"]),
        ("a10", &["NVIDIA A10"]),
        ("a10g", &["NVIDIA A10G"]),
        ("a100", &["A100", "NVIDIA A100-PG509-200", "A100 40GB"]),
        ("a100-80gb", &["NVIDIA A100-SXM4-80GB", "A100 80GB"]),
        ("a100-pcie-80gb", &["NVIDIA A100 80GB PCIe"]),
        ("h100", &["NVIDIA H100 80GB HBM3", "H100 SXM5", "H100"]),
        ("l40", &["NVIDIA L40"]),
        ("l40s", &["L40S"]),
        ("a4000", &["NVIDIA RTX A4000", "rtxa4000"]),
        ("rtx6000-ada", &["NVIDIA RTX 6000 Ada Generation", "rtx6000ada"]),
        ("rtx-pro6000", &["RTX PRO 6000", "RTX PRO 6000 Blackwell Workstation Edition"]),
        ("agx-orin-64gb", &["Jetson AGX Orin", "jetson-agx-orin"]),
        ("orin-nano-8gb", &["Jetson Orin Nano"]),
    ] {
        names.iter().for_each(|name| assert_eq!(found(name), id, "{name}"));
    }
}

#[test]
fn an_ambiguous_name_lists_the_choices() {
    for (name, choices) in [
        ("RTX 6000", ["`quadro-rtx6000`", "`rtx6000-ada`"]),
        ("RTX PRO 6000 Blackwell", ["`rtx-pro6000`", "`rtx-pro6000-server`"]),
        ("Orin (nvgpu)", ["`agx-orin-64gb`", "`orin-nano-super`"]),
        ("GeForce RTX 40 series", ["`rtx4060`", "`rtx4090`"]),
    ] {
        assert!(choices.iter().all(|choice| refusal(name).contains(choice)), "{}", refusal(name));
    }
}

#[test]
fn a_name_that_is_only_like_a_card_is_refused() {
    for name in
        ["RTX 4090 Ti", "RTX 4090 48GB", "rtx4099", "RTX A1000", "GTX 1080", "NVIDIA", "", "24GB", "a1"]
    {
        assert!(matches!(Datasheet::find(name), Err(CardError::Unknown { .. })), "{name}");
    }
    assert!(refusal("RTX 4090 48GB").contains("did you mean `rtx4090`?"));
    assert!(refusal("GTX 1080").contains("by its figures"));
    assert!(refusal("./rtx4090").contains("cannot read the profile"));
}

#[test]
fn a_card_can_be_given_by_its_figures() {
    let listed = Profile::built_in("rtx4070ti").unwrap();
    for text in ["sm89 60SMs 12GiB 504GB/s", "SM_89, 12 GB, 60 SMs, 0.504 TB/s, 2.61 GHz, 285 W"] {
        let given = load_profile(text).unwrap();
        assert_eq!((given.sms(), *given.memory.total), (SmCount(60), Bytes::gib(12)));
        assert_eq!((&given.compute, &given.bandwidth), (&listed.compute, &listed.bandwidth));
    }
    for text in [
        "sm70 2SMs 1GiB 10GB/s 100MHz 5W 0.1TFLOPS",
        "sm129 256SMs 4096GiB 50TB/s 10GHz 5000W 100000TFLOPS",
        "sm90 3SMs 1GiB 50TB/s",
    ] {
        assert_eq!(load_profile(text).unwrap().validate(), Ok(()), "{text}");
    }
    for (text, cause) in [
        ("sm89 60SMs 12GiB", "bandwidth is missing"),
        ("sm89 60SMs 12GiB 1,008GB/s", "\"1\" is not a number with"),
        ("sm89 7680SMs 12GiB 504GB/s", "2 to 256 SMs"),
        ("sm89 60SMs 12GiB 504GB", "memory is given twice"),
        ("sm61 28SMs 11GiB 484GB/s", "not for sm61"),
    ] {
        assert!(refusal(text).contains(cause), "{}", refusal(text));
    }
}

#[test]
fn an_estimate_claims_no_measurement() {
    let profile = Profile::built_in("h100-pcie").unwrap();
    assert!(["Measured", "Fitted", "Published"].iter().all(|source| !profile.to_ron().contains(source)));
    assert_eq!((profile.power.cap_watts.source(), profile.is_calibrated()), (Source::Datasheet, false));
}

#[test]
fn a_file_comes_before_the_catalogue_and_only_a_file_moves() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t4"), Profile::built_in("h200").unwrap().to_ron()).unwrap();
    for (device, sms, moved) in [
        ("t4", 132, "../t4"),
        ("RTX 4090", 128, "RTX 4090"),
        ("sm86 8SMs 4GiB 90GB/s", 8, "sm86 8SMs 4GiB 90GB/s"),
    ] {
        let text = format!(
            r#"Scenario(device: {device:?}, duration: "1s", tenants: [(name: "a", arrivals: Backlogged, work: Timed(solo: "1ms"))])"#
        );
        let spec = parse(&text, "test", folder.path()).unwrap();
        assert_eq!(spec.profile.sms(), SmCount(sms));
        let written = to_text_moved(&spec, folder.path(), &folder.path().join("out")).unwrap();
        assert!(written.contains(&format!("device: {moved:?}")), "{written}");
    }
}

#[test]
fn a_traced_variant_keeps_its_familys_bandwidth() {
    let rates = |name, sms: Option<u32>| {
        datasheet(name, sms.map(SmCount))
            .map(|(sms, it)| (sms.0, it.bandwidth / 1e9, (it.fp32 / 1e12).round()))
    };
    assert_eq!(rates("NVIDIA A100-PG506-232", Some(124)), Some((124, 1555.0, 22.0)));
    assert_eq!(rates("NVIDIA GeForce RTX 3080", Some(70)), Some((70, 912.0, 31.0)));
    assert_eq!(rates("Tesla V100-SXM2-16GB (0)", None), Some((80, 900.0, 16.0)));
    assert_eq!(rates("Orin", Some(16)), Some((16, 205.0, 5.0)));
    assert_eq!([rates("Orin", None), rates("NVIDIA RTX A1000", Some(18)), rates("", None)], [None; 3]);
    assert!(same_card("NVIDIA GeForce RTX 3070 Laptop GPU", "rtx3070-laptop"));
    assert!(same_card("Orin", "NVIDIA Jetson Orin Nano Super"));
    assert!(!same_card("NVIDIA H100 80GB HBM3", "NVIDIA H200"));
    assert!(!same_card("NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"));
}

#[test]
fn the_card_that_is_present_is_told_from_others_of_its_name() {
    let device = |name, architecture, sms, mib, mhz| {
        Present { name, architecture, sms: SmCount(sms), memory: Bytes::mib(mib), mhz, gb_s: 200.0 }.device()
    };
    assert_eq!(device("NVIDIA GeForce RTX 4060 Ti", 89, 34, 7_800, 2595.0), "rtx4060ti");
    assert_eq!(device("NVIDIA GeForce RTX 4060 Ti", 89, 34, 15_950, 2595.0), "rtx4060ti-16gb");
    assert_eq!(device("Tesla T4", 75, 40, 14_900, 1590.0), "t4");
    assert_eq!(device("Orin", 87, 8, 15_650, 918.0), "orin-nx-16gb");
    assert_eq!(device("Orin", 87, 8, 7_620, 1020.0), "orin-nano-super");
    let slice = device("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 80, 14, 4_864, 1410.0);
    assert_eq!(slice, "sm80 14SMs 4.8GiB 200GB/s 1410MHz");
}
