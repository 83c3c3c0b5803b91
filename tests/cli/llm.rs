//! Language models: `Llm(..)` work, its tokens' latencies, and how those compare with a card's.

use serde_json::Value;

use crate::support::{Sandbox, in_repository};

const SPEEDS: &str = "prompt_tokens_per_second: 4000, output_tokens_per_second: 80";
const USUAL: &str = "prompt_tokens: 1000, output_tokens: 100";
const FOUR_AT_ONCE: &str = r#"arrivals: At(["0s", "0s", "0s", "0s"])"#;

/// A scenario of "chat", which has these `fields` and a `model`, and of any `others`.
fn scenario(fields: &str, model: &str, others: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let chat = format!(r#"(name: "chat", {fields}, work: Llm({SPEEDS}, {model}))"#);
    sandbox
        .write("s.ron", format!(r#"Scenario(device: "h100", duration: "8s", tenants: [{chat}, {others}])"#));
    sandbox
}

fn chat(sandbox: &Sandbox) -> Value {
    sandbox.run(&["run", "s.ron", "--json"]).exits(0).json()["tenants"][0].take()
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64) {
    assert!((figure.as_f64().unwrap() / expected - 1.0).abs() < 0.015, "{figure} against {expected}");
}

#[test]
fn a_request_alone_has_the_stated_speeds() {
    let got = chat(&scenario(r#"arrivals: Every("2s")"#, USUAL, ""));
    assert_eq!((&got["arrived"], &got["completed"]), (&4.into(), &4.into()));
    assert_near(&got["first_token_ms"]["p99"], 250.0);
    assert_near(&got["between_tokens_ms"]["p50"], 12.5);
    assert_near(&got["latency_ms"]["max"], 250.0 + 99.0 * 12.5);
}

#[test]
fn requests_share_steps_as_far_as_the_batch_allows() {
    let with = |options: &str| chat(&scenario(FOUR_AT_ONCE, &format!("{USUAL}, {options}"), ""));
    let batched = with("");
    assert_near(&batched["between_tokens_ms"]["p50"], 12.5 + 3.0 * 0.25);
    assert_near(&batched["first_token_ms"]["max"], 1000.0);
    assert_near(&batched["latency_ms"]["max"], 1000.0 + 99.0 * 13.25);
    assert_near(&with("max_batch: 1")["latency_ms"]["max"], 4.0 * 1487.5);
    assert_near(
        &with("batched: (requests: 4, output_tokens_per_second: 200)")["between_tokens_ms"]["p50"],
        20.0,
    );
    assert_near(&with("prompt_chunk: 200")["between_tokens_ms"]["max"], 50.6);
}

#[test]
fn fewer_sms_slow_the_prompt_more_than_the_answer() {
    let got = chat(&scenario(r#"arrivals: At(["0s"]), sms: Count(64)"#, USUAL, ""));
    assert!(got["first_token_ms"]["p50"].as_f64().unwrap() > 250.0 * 1.7, "{got}");
    assert!(got["between_tokens_ms"]["p50"].as_f64().unwrap() < 12.5 * 1.2, "{got}");
}

#[test]
fn lengths_come_from_a_range_or_from_the_rows_of_a_log() {
    let drawn =
        chat(&scenario("arrivals: Backlogged", "prompt_tokens: Between(100, 300), output_tokens: 1", ""));
    let figure = |name: &str| drawn["first_token_ms"][name].as_f64().unwrap();
    assert!((25.0..30.0).contains(&figure("min")) && (70.0..76.0).contains(&figure("max")), "{drawn}");

    let columns = r#"prompt_tokens: Column("ContextTokens"), output_tokens: Column("GeneratedTokens")"#;
    let logged = scenario(r#"arrivals: File("log.csv")"#, columns, "");
    logged.write(
        "log.csv",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:05,400,81\n2023-11-16 18:17:03,2000,2\n",
    );
    let got = chat(&logged);
    assert_near(&got["latency_ms"]["min"], 500.0 + 12.5);
    assert_near(&got["latency_ms"]["max"], 100.0 + 1000.0);
}

#[test]
fn each_wait_can_be_the_deadline_and_a_request_misses_once() {
    let with = |deadline: &str| chat(&scenario(&format!("{FOUR_AT_ONCE}, deadline: {deadline}"), USUAL, ""));
    // The first step reads two prompts, and those two requests then wait for the second step to read the others.
    for (deadline, misses) in [
        (r#"FirstToken("600ms")"#, 2),
        (r#"FirstToken("1.1s")"#, 0),
        (r#"BetweenTokens("100ms")"#, 2),
        (r#"BetweenTokens("10ms")"#, 4),
        (r#""2s""#, 4),
        (r#""3s""#, 0),
    ] {
        let got = with(deadline);
        assert_eq!(got["deadline_misses"], misses, "{deadline}");
        assert_eq!(got["explanation"]["late_jobs"].as_u64().unwrap_or(0), misses, "{deadline}");
    }
}

#[test]
fn only_requests_with_no_place_in_the_batch_fill_the_queue() {
    let got =
        chat(&scenario(&format!("{FOUR_AT_ONCE}, queue: Fifo(1)"), &format!("{USUAL}, max_batch: 2"), ""));
    assert_eq!((&got["completed"], &got["drops"]["queue_full"]), (&3.into(), &1.into()));
}

#[test]
fn a_foreground_answers_what_it_has_before_it_leaves() {
    let got = chat(&scenario(&format!(r#"{FOUR_AT_ONCE}, deadline: "5s", leaves: "1ms""#), USUAL, ""));
    assert_eq!((&got["completed"], &got["deadline_misses"]), (&4.into(), &0.into()));
}

#[test]
fn a_long_prompt_gives_way_to_a_camera_of_the_same_priority() {
    let camera = r#"(name: "camera", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "10ms", pieces: 10))"#;
    let sandbox = scenario(r#"arrivals: Every("4s"), deadline: FirstToken("1s")"#, USUAL, camera);
    sandbox.run(&["run", "s.ron"]).exits(0).prints("OK: no deadline was missed");
}

#[test]
fn expectations_logs_and_sweeps_have_the_tokens() {
    let sandbox = scenario(&format!(r#"{FOUR_AT_ONCE}, deadline: FirstToken("600ms")"#), USUAL, "");
    let ran = sandbox.run(&["run", "s.ron", "--json", "--log", "run.log"]).exits(0).json();
    assert_eq!(sandbox.run(&["report", "run.log", "--json"]).exits(0).json(), ran);
    sandbox.run(&["replay", "run.log"]).exits(0);
    for field in ["max_first_token_p99", "max_between_tokens_p99"] {
        let run =
            |limit: &str| sandbox.run(&["run", "s.ron", "--set", &format!("chat.expect.{field}={limit}")]);
        run("10ms").exits(1).complains(field);
        run("2s").exits(0);
    }
    sandbox
        .run(&["sweep", "s.ron", "--vary", "chat.work.max_batch=1,4"])
        .exits(0)
        .prints("between_tokens_p99_ms");
}

#[test]
fn plan_shortens_the_prompt_steps_that_hold_up_tokens() {
    let fields = r#"arrivals: At(["0s", "0.3s"]), deadline: BetweenTokens("40ms")"#;
    let sandbox = scenario(fields, "prompt_tokens: 1000, output_tokens: 20, pieces: 8", "");
    let plan = sandbox.run(&["plan", "s.ron", "--json"]).exits(1).json();
    let setting = plan["changes"][0]["settings"][0].as_str().unwrap();
    assert_eq!(setting, "chat.work.prompt_chunk=128");
    sandbox
        .run(&["plan", "s.ron", "--set", setting, "-o", "best.ron"])
        .exits(0)
        .prints("p99 ms between tokens (deadline 40)");
    sandbox.run(&["run", "best.ron"]).prints("OK: no deadline was missed");
}

#[test]
fn check_vouches_only_for_requests_that_cannot_overlap() {
    let check = |period: &str| {
        let fields = format!(r#"arrivals: Every("{period}"), deadline: FirstToken("400ms")"#);
        scenario(&fields, USUAL, "").run(&["check", "s.ron"])
    };
    check("2s").exits(0).prints("meets its 400 ms deadline to the first token");
    check("1s").exits(1).prints("its requests can overlap");
}

#[test]
fn mistakes_are_refused_with_a_remedy() {
    let once = r#"arrivals: At(["0s"])"#;
    for (model, remedy) in [
        (r#"prompt_tokens: Column("n"), output_tokens: 1"#, "has no request log"),
        ("prompt_tokens: Between(9, 3), output_tokens: 1", "from 9 to"),
        ("prompt_tokens: 1, output_tokens: 0", "from 1 to"),
        ("prompt_tokens: 1, output_tokens: 1, clients: 4", "arrivals: Backlogged"),
        (
            "prompt_tokens: 1, output_tokens: 1, batched: (requests: 8, output_tokens_per_second: 50)",
            "such as 400",
        ),
    ] {
        scenario(once, model, "").run(&["run", "s.ron"]).exits(2).complains(remedy);
    }
    Sandbox::new()
        .run(&["run", "detector", "--set", "detector.deadline=FirstToken(1s)"])
        .exits(2)
        .complains("only a language model");
}

/// Prints the table of docs/measurements/accuracy.md with `--nocapture`. Only the speeds of one request alone are given.
#[test]
fn a_real_transformer_is_predicted_from_its_speeds() {
    let rows = std::fs::read_to_string(in_repository("measure/rows/h200/tokens.jsonl")).unwrap();
    let rows: Vec<Value> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    let rows: Vec<_> = rows.iter().filter(|row| row["t"] == "tokens").collect();
    let rate = |tokens: f64, wait: &str| tokens * 1e3 / rows[0][wait]["p50"].as_f64().unwrap();
    let (prompt_rate, output_rate) = (rate(1024.0, "first_token_ms"), rate(1.0, "between_tokens_ms"));
    let detector = format!(
        r#"(name: "detector", process: "detector", arrivals: Every("33ms"), deadline: "33ms", cut: Never, work: File({:?}))"#,
        in_repository("scenarios/workloads/resnet50-b16.ron")
    );
    let (sandbox, mut errors) = (Sandbox::new(), Vec::new());
    for row in rows {
        let (sharing, clients) = (row["sharing"].as_str().unwrap(), &row["clients"]);
        let (policy, other) = if sharing == "alone" { ("native", "") } else { (sharing, &*detector) };
        sandbox.write(
            "s.ron",
            format!(
                r#"Scenario(device: "h200", duration: "3s", policy: {policy}, tenants: [
                    (name: "chat", process: "chat", arrivals: Backlogged, work: Llm(
                        prompt_tokens_per_second: {prompt_rate}, output_tokens_per_second: {output_rate},
                        prompt_tokens: 1024, output_tokens: 64, clients: {clients})), {other}])"#
            ),
        );
        let got = chat(&sandbox);
        print!("| {sharing} | {clients} |");
        for (wait, rank) in
            ["first_token_ms", "between_tokens_ms"].into_iter().flat_map(|it| [(it, "p50"), (it, "p99")])
        {
            let [measured, predicted] = [row, &got].map(|it| it[wait][rank].as_f64().unwrap());
            errors.push(100.0 * (predicted / measured - 1.0).abs());
            print!(" {measured:.1}, {:+.0}% |", 100.0 * (predicted / measured - 1.0));
        }
        println!();
    }
    let (mean, worst) =
        (errors.iter().sum::<f64>() / errors.len() as f64, errors.iter().copied().fold(0.0, f64::max));
    println!("mean {mean:.1}%, worst {worst:.1}%");
    // The aim is 15% for each, and the page says which miss it.
    assert!(mean <= 10.0 && worst <= 30.0 && errors.iter().filter(|&&it| it > 15.0).count() <= 6);
}
