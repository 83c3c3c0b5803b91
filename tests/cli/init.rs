use crate::support::{Sandbox, in_repository};

#[test]
fn nothing_is_replaced_unless_forced() {
    let sandbox = Sandbox::new();
    sandbox.write("scenario.ron", "mine");
    sandbox.run(&["init"]).exits(2).complains("--force");
    assert_eq!(sandbox.read("scenario.ron"), "mine");
    sandbox.run(&["init", "--force"]).exits(0);
    assert!(sandbox.read("scenario.ron").contains("Scenario("));
}

#[test]
fn every_scenario_is_built_in_and_can_be_written_out() {
    let sandbox = Sandbox::new();
    for entry in in_repository("scenarios").read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let file = format!("{name}/copy.ron");
            sandbox.run(&["init", &file, "--example", name]).exits(0);
            assert_eq!(
                cotenant_scenario::load(sandbox.path(&file)).unwrap(),
                cotenant_scenario::load(&path).unwrap()
            );
        }
    }
}

#[test]
fn completions_know_the_commands() {
    Sandbox::new().run(&["completions", "bash"]).exits(0).prints("--example");
}

#[test]
fn the_example_is_written_for_the_card_that_is_named_or_present() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init", "--device", "Tesla T4"]).exits(0);
    sandbox
        .run(&["run", "scenario.ron", "--duration", "1s"])
        .exits(0)
        .prints("Tesla T4")
        .complains("not calibrated");
    sandbox.run(&["init", "-", "--device", "RTX 6000"]).exits(2).complains("`rtx6000-ada`");
    crate::stub_driver::Stubbed::new()
        .run(&["init", "-"])
        .exits(0)
        .complains("this machine's card")
        .prints("SMs");
}
