use super::*;

fn millis(text: &str, options: &LogOptions) -> Vec<f64> {
    let requests = parse_requests(text, options).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    requests.arrivals.iter().map(|(time, _)| time.as_millis()).collect()
}

fn refusal(text: &str) -> String {
    parse_requests(text, &LogOptions::default()).expect_err(text).to_string()
}

#[test]
fn every_spelling_of_a_log_gives_the_same_arrivals() {
    for text in [
        "0\n0.25\n1.5\n",
        "time\r0\r0,25\r1,5",
        "gap_ms\n0\n250\n1250\n",
        "id,delta\n1,\n2,250ms\n3,1.25 s\n",
        "Requests of 16.11.2023;;\nExported;17.11.2023\n;;\nid;Time;size\n1;0;5\n\n2;0,25;5\n3;1,5;5\nTotal;;15\n",
        "# a comment\nlatency_ms\tarrival\n9\t1700000000000\n8\t1700000001500\n7\t1700000000250\n",
        "TIMESTAMP,n\n2023-11-16 23:59:59,1\nTIMESTAMP,n\n2023-11-16 23:59:59.25,2\n2023-11-17 00:00:00.5,3\n",
        "Date;Time\n31.12.2023;23:59:59\n31.12.2023;23:59:59,25\n01.01.2024;00:00:00,5\n",
        "when\n3/4/2024 1:00:00 PM\n3/4/2024 1:00:00.25 PM\n3/4/2024 1:00:01.5 PM\n",
        "time\n23:59:59\n23:59:59.25\n00:00:00.5\n",
        ",ts\n0,\"1,000\"\n1,\"1,000.25\"\n2,\"1,001.5\"\n",
        "time,tokens\n,-\n0,1\n0.25,1\n1.5,1\n",
        "time=2023-11-14T22:13:20Z method=POST path=/v1\ntime=2023-11-14T22:13:20.25Z method=POST path=/v1\n\
         time=2023-11-14T22:13:21.5Z method=POST path=/v1\n",
        "id,time\n,[ms]\n1,0\n2,250\n3,1500\n",
        "ts\n20231116181759000\n20231116181759250\n20231116181800500\n",
        "ts,n\n20231116T235959Z,1\n20231116T235959.25Z,1\n20231117T000000.5Z,1\n",
        "event,time\nstart,0\nstep,0.25\nend,1.5\nEnd of report\n",
        "order,time\n#101,0\n#102,0.25\n#103,1.5\n",
        "time,prompt\n0,a 5\" disk\n0.25,b\n1.5,\"two\nlines\"\n",
        "[0, 0.25, 1.5]",
        r#"{"requests": [0, 0.25, 1.5]}"#,
        "delay_ms\n0\n250\n1250\n",
        "gap (\u{fffd}s)\n0\n250000\n1250000\n",
        "```csv\ntime,n\n0,1\n0.25,1\n1.5,1\n```\n",
        "// from Python\n{\"ts\": 0, \"ttft\": NaN}\n{\"ts\": 0.25, \"ttft\": -Infinity}\n{\"ts\": 1.5}\n",
        r#"{"gaps": [0, 0.25, 1.25], "sizes": [1, 2, 3]}"#,
        r#"{"model": "a", "requests": [{"t": 0}, {"t": 0.25}, {"t": "1.5"}]}"#,
        "{\"at\": {\"ts_us\": 0}, \"n\": 1}\n\n{\"n\": 2, \"at\": {\"ts_us\": 250000}}\n{\"at\": {\"ts_us\": 1.5e6}}\n",
    ] {
        assert_eq!(millis(text, &LogOptions::default()), [0.0, 250.0, 1500.0], "{text:?}");
    }
}

#[test]
fn a_columns_own_cells_tell_its_decimal_mark() {
    for text in [
        "gap_ms;n\n12,5;1\n1.234;1\n1.234,5;1\n",
        "gap_ms;version\n12,5;1.5\n1.234;1.5\n1.234,5;1.5\n",
        "gap;version\n12,5 ms;1.5\n1.234 ms;1.5\n1.234,5 ms;1.5\n",
        "gap;n\n12,5 ms;1\n1.234 ms;1\n1.234,5 ms;1\n",
        "gap_ms\n12,5\n1.234\n1.234,5\n",
        "gap_ms;share\n12.5;0,5\n1,234;0,5\n1,234.5;0,5\n",
    ] {
        assert_eq!(millis(text, &LogOptions::default()), [12.5, 1246.5, 2481.0], "{text:?}");
    }
    let options = LogOptions {
        size_column: Some("size".into()),
        size_reference: Some(1000.0),
        ..LogOptions::default()
    };
    let requests = parse_requests("ts;size\n0.5;12,5\n1.5;1.234\n", &options).unwrap();
    assert_eq!(requests.arrivals.iter().map(|(_, size)| size.as_f64()).collect::<Vec<_>>(), [0.0125, 1.234]);
}

#[test]
fn an_address_says_nothing_of_the_decimal_mark() {
    let log = "time,client\n1.234,10.100.200.123\n2.234,10.100.200.123\n";
    assert_eq!(millis(log, &LogOptions::default()), [0.0, 1000.0]);
}

#[test]
fn bare_numbers_that_go_up_and_down_are_gaps() {
    assert_eq!(millis("[0.03, 0.01, 0.07]", &LogOptions::default()), [30.0, 40.0, 110.0]);
    assert_eq!(millis("[0.01, 0.01]", &LogOptions::default()), [10.0, 20.0]);
}

#[test]
fn digits_that_spell_dates_are_dates_unless_they_have_a_unit() {
    let log = "ts\n20231116181759\n20231116181801\n";
    assert_eq!(millis(log, &LogOptions::default()), [0.0, 2000.0]);
    assert_eq!(millis(&log.replace("ts", "ts_ms"), &LogOptions::default()), [0.0, 42.0]);
}

#[test]
fn options_choose_the_column_the_unit_and_the_speed() {
    let options = LogOptions {
        column: Some("2".into()),
        times: Some(LogTimes::Gaps),
        unit: Some(Nanos::millis(1)),
        time_scale: Some(0.5),
        ..LogOptions::default()
    };
    assert_eq!(millis("7,10\n8,20\n", &options), [5.0, 15.0]);
    let dates = "01/02/2024 00:00\n02/02/2024 00:00\n";
    assert_eq!(
        millis(dates, &LogOptions { day_first: Some(true), ..LogOptions::default() }),
        [0.0, 86_400e3]
    );
}

#[test]
fn sizes_stay_with_their_requests() {
    let mut options = LogOptions { size_column: Some("context tokens".into()), ..LogOptions::default() };
    let log = "timestamp,ContextTokens\n2,300\n1,100\n";
    let sizes = |options: &_| {
        parse_requests(log, options).unwrap().arrivals.iter().map(|r| r.1.as_f64()).collect::<Vec<_>>()
    };
    assert_eq!(sizes(&options), [0.5, 1.5]);
    options.size_reference = Some(100.0);
    assert_eq!(sizes(&options), [1.0, 3.0]);
}

#[test]
fn what_is_ambiguous_or_wrong_is_named() {
    for (text, message) in [
        ("", "no requests"),
        ("time\n", "no requests"),
        ("[]", "no requests"),
        ("[1, 2", "not valid JSON"),
        ("a,b\n1,2\n", "one of \"a\", \"b\""),
        ("id,model\n1,a\n2,b\n", "no arrival times"),
        ("id,arrival\n1,NaN\n2,1\n", "line 2: found \"NaN\""),
        ("gap\n#DIV/0!\n2\n", "line 2"),
        ("gap\nabout 1\n2\n", "line 2"),
        ("0,5\n1,5\n", "two columns or one number"),
        ("time,size\n0,5,7\n", "line 2 has more cells"),
        ("time\tn\n1,250\t1\n2,500\t1\n", "1250 or 1.25"),
        ("gap;version\n12,500;1.5\n1.234;1.5\n", "12500 or 12.5"),
        ("gap,share\n1.234,\"0,5\"\n", "1.234 or 1234"),
        ("gap;n\n12,5;1\n1.23;1\n1.234,5;1\n", "line 4: \"1.234,5\" makes its column ambiguous"),
        ("12,5\n1.234\n1.234,5\n", "two columns or one number"),
        ("01/02/2024 00:00\n02/02/2024 00:00\n", "`day_first`"),
        ("13/02/2024 00:00\n02/13/2024 00:00\n", "line 2"),
        ("time\n45246.76\n45246.77\n", "count of days"),
        ("time\n1.70016E+12\n1.70016E+12\n", "all its digits"),
        ("time\n3\n1\n4\n1\n", "set `times`"),
        ("time,name\n0,a\n1,\"b\n2,c\n", "line 3 opens a quote"),
        ("time;n\n16. Dezember 2023 18:17;1\n", "line 2: found \"16. Dezember 2023 18:17\""),
        ("gap\n1\n-1\n", "line 3: found \"-1\""),
        ("time\n1\n\nsoon\n2\n", "line 4: found \"soon\""),
        ("{\"ts\": 1}\n{\"ts\": null}\n", "line 2"),
    ] {
        assert!(refusal(text).contains(message), "{text:?}: {}", refusal(text));
    }
}

#[test]
fn cells_outrank_the_words_of_a_heading() {
    for text in [
        "logged,start_delay_ms\n2025-03-03 10:00:00,1\n2025-03-03 10:00:01,2\n2025-03-03 10:00:03,3\n",
        "cold_start,unix\n1,1700158623000\n2,1700158624000\n3,1700158626000\n",
        "t,queue_delay_ms,time_to_first_token\n0,3,1\n1,12,2\n3,1,3\n",
        "time,inference_time,inter_token_ms\n0,1,7\n1,2,5\n3,3,9\n",
        "time,gap\n0.2,0\n0.1,1\n0.4,2\n",
        "time,wait\n10:00:00,00:00:01\n10:00:01,00:00:02\n10:00:03,00:00:09\n",
        "offset,request_id,total_duration\n0,1700000001,1500000000\n1,1700000002,1500000001\n3,1700000003,1500000002\n",
        "offset,seq\n0,1100000000\n1,3900000000\n3,2500000000\n",
        "run_started,offset\n2025-03-03 10:00:00,0\n2025-03-03 10:00:00,1\n2025-03-03 10:00:00,3\n",
        "end_time,start_time\n1700158627,1700158623\n1700158628,1700158626\n1700158629,1700158624\n",
        "queue_time,n\n1700158623,1\n1700158624,1\n1700158626,1\n",
        "time_local,msec\n03/Mar/2025:10:00:00,1740996000\n03/Mar/2025:10:00:00,1740996001\n03/Mar/2025:10:00:02,1740996003\n",
        "start,arrival\n0.5,0\n1.5,1\n3.9,3\n",
        r#"{"start_times": [500.5, 501.5, 503.5], "ttfts": [1, 2, 3], "chunks": [[1, 2], [3], [4]]}"#,
        r#"{"columns": ["latency", "ts"], "index": [0, 1, 2], "data": [[1, 0], [2, 1], [3, 3]]}"#,
    ] {
        assert_eq!(millis(text, &LogOptions::default()), [0.0, 1000.0, 3000.0], "{text:?}");
    }
}

#[test]
fn durations_totals_and_stray_times_are_never_replayed() {
    for (text, message) in [
        ("queue_delay_ms\n12\n9\n14\n", "no arrival times"),
        ("latency_ms\n12\n9\n14\n", "no arrival times"),
        ("id,response_time\n1,0.1\n2,0.2\n", "no arrival times"),
        ("status,request_time\n200,0.120\n200,0.125\n", "one of \"request_time\""),
        ("id,delay_ms,cold_start\n1,3,5\n2,1,6\n", "one of \"delay_ms\", \"cold_start\""),
        (
            "created_at,time\n1700000009,1700158623\n1700000001,1700158624\n1700000005,1700158625\n",
            "\"created_at\", \"time\"",
        ),
        (r#"{"ttfts": [0.1, 0.2], "itls": [[0.1, 0.2, 0.3], [0.1]]}"#, "no arrival times"),
        (r#"{"date": "20250303-100000", "num_prompts": 100, "duration": 50.2}"#, "sums up many requests"),
        ("Timestamp,Requests/s\n1700158623,40\n1700158624,42\n", "sums up many requests"),
        ("ts\n0\n1700158623\n", "line 2: \"0\" is far"),
        ("ts\n1700158623\n1700158624\n-1\n", "line 4: \"-1\" is far"),
        ("ts\n1700158623000\n1700158624\n1700158625000\n", "line 3: \"1700158624\" is far"),
        ("ts\n812.5\n0\n813.5\n", "line 3: \"0\" is far"),
        ("ts\n2025-03-03 10:00:00\n1970-01-01 00:00:00\n2025-03-03 10:00:01\n", "line 3"),
        ("ts\n2025-03-03T10:00:00Z\n0001-01-01T00:00:00Z\n", "line 3"),
        ("ts_ms\n1700158623.5\n1700158624.5\n", "looks like seconds since 1970"),
        ("INFO: 192.0.2.1:5000 - \"POST /v1/chat HTTP/1.1\" 200 OK\n", "a time on each request's line"),
        ("[03/Mar/2025:10:00:00] \"GET /\"\n[soon] \"GET /\"\n", "line 2"),
    ] {
        assert!(refusal(text).contains(message), "{text:?}: {}", refusal(text));
    }
}

#[test]
fn times_of_day_cross_midnight_either_way() {
    for (text, seconds) in [
        ("00:00:01\n23:59:59\n", &[0.0, 2.0][..]),
        ("23:59:58\n00:00:01\n23:59:59\n00:00:02\n", &[0.0, 1.0, 3.0, 4.0]),
        ("00:01.0\n59:59.0\n59:58.0\n", &[0.0, 1.0, 3.0]),
        ("08:00:00\n21:00:00\n", &[0.0, 46_800.0]),
        ("21:00:00\n12:00:00\n08:00:00\n", &[0.0, 14_400.0, 46_800.0]),
    ] {
        let read: Vec<_> = millis(text, &LogOptions::default()).iter().map(|millis| millis / 1e3).collect();
        assert_eq!(read, seconds, "{text:?}");
    }
}

#[test]
fn servers_logs_give_the_time_of_each_request() {
    for line in [
        r#"example.org:443 2001:db8::1 - ann [03/Mar/2025:10:00:SS +0100] "GET / HTTP/2.0" 200 5 "-" "a (b; c, d)" 1203"#,
        r#"192.0.2.1, 192.0.2.2 - - [03/Mar/2025 10:00:SS] "POST /a HTTP/1.1" 200 -"#,
        r#"[2025-03-03T10:00:SS.000Z] "POST /a HTTP/1.1" 200 - 0 12"#,
        r#"Mar  3 09:00:00 host nginx[7]: 192.0.2.1 - - [03/Mar/2025:10:00:SS +0000] "PUT /a HTTP/1.1" 200 5"#,
        r#"2025-03-03 10:00:SS,250 INFO 192.0.2.1:5000 - "POST /a HTTP/1.1" 200"#,
        r#"2025-03-03 10:00:SS,POST /a"#,
        r#"{"time": "03/Mar/2025:10:00:SS +0000", "request": "POST /a HTTP/1.1"}"#,
        r#"Mar 03 10:00:00 host ollama[7]: [GIN] 2025/03/03 - 10:00:SS | 200 | 512.5µs | ::1 | POST "/api/embed""#,
        "[GIN] 2025/03/03 - 10:00:SS |\x1b[97;42m 200 \x1b[0m| 1h2m3.5s | ::1 |\x1b[97;46m POST \x1b[0m \"/v1/completions\"",
    ] {
        let text = ["10", "13", "11"].map(|second| line.replace("SS", second)).join("\r\n");
        assert_eq!(millis(&text, &LogOptions::default()), [0.0, 1000.0, 3000.0], "{line}");
    }
}

#[test]
fn ollamas_requests_that_run_no_model_are_left_out() {
    let log = "[GIN] 2025/03/03 - 10:00:00 | 200 | 20µs | ::1 | HEAD \"/\"\n\
               [GIN] 2025/03/03 - 10:00:01 | 200 | 9ms | ::1 | POST \"/api/show\"\n\
               [GIN] 2025/03/03 - 10:00:05 | 200 | 1.5s | ::1 | POST \"/api/generate\"\n\
               [GIN] 2025/03/03 - 10:00:06 | 200 | 3s | ::1 | POST \"/api/chat\"\n";
    assert_eq!(millis(log, &LogOptions::default()), [0.0, 500.0]);
}

#[test]
fn a_first_request_that_lacks_its_time_is_not_taken_for_a_title() {
    let error = parse_requests("arrival_s,user\n,a\n1.25,b\n3.75,c\n", &LogOptions::default()).unwrap_err();
    assert!(error.to_string().starts_with("line 2"), "{error}");
}

#[test]
fn the_start_of_something_else_does_not_settle_between_two_dates() {
    for header in ["session_start,request_time", "account_created,request_at"] {
        let rows = "2023-11-14 22:13:00,2023-11-14 22:13:20\n2023-11-14 22:13:15,2023-11-14 22:13:23";
        let refusal = refusal(&format!("{header}\n{rows}\n"));
        assert!(header.split(',').all(|name| refusal.contains(name)), "{refusal}");
    }
}
