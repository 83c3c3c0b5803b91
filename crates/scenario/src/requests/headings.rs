//! What the words of a heading say of its column. The cells have the last word.

use crate::table;

/// What a heading names, from the least like an arrival to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// An identifier, a size or a count.
    NoTime,
    Duration,
    End,
    Unknown,
    Gap,
    Time,
    Start,
    Arrival,
}

/// The first list that has one of a heading's words decides.
const WORDS: [(Subject, &str); 7] = [
    (
        Subject::NoTime,
        "id ids index bytes size sizes tokens len lens length count seed hash status code memory port rate",
    ),
    (
        Subject::Duration,
        "latency latencies duration durations response service processing token ttfb ttlb ttft ttfts tpot tpots itl itls \
         e2e e2el e2els rtt wait waiting taken took timeout queue upstream runtime inference exec execution",
    ),
    (Subject::End, "end ended finish finished completed completion done stop updated expires deadline"),
    (Subject::Gap, "gap gaps inter interarrival iat delta deltas interval intervals dt delay"),
    (
        Subject::Arrival,
        "arrival arrivals arrive arrived received enqueue enqueued submit submitted send sent",
    ),
    (Subject::Start, "timestamp timestamps ts msec datetime created epoch start started begin"),
    (Subject::Time, "time times t date offset offsets at when"),
];
/// Words that change nothing. `request` is one only beside a word for an instant: nginx's `request_time` is a duration.
const NEUTRAL: &str = "in rel relative unix utc local wall sim since";
/// Headings that only a table of totals has.
const TOTALS: &str = "requests requestcount requestss requestspersecond requestthroughput numprompts rps";

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

#[derive(Clone, Copy, Debug)]
pub struct Heading {
    pub subject: Subject,
    /// Whether every word is known, as in `arrival_time_ms` but not in `queue_time` or `cold_start`.
    pub is_plain: bool,
    /// In nanoseconds.
    pub unit: Option<u64>,
}

impl Heading {
    pub fn of(text: &str) -> Self {
        let words = table::words(text);
        let named = WORDS.iter().find(|(_, list)| words.iter().any(|word| lists(list, word)));
        let subject = named.map_or(Subject::Unknown, |&(subject, _)| subject);
        let is_known = |word: &String| {
            WORDS.iter().any(|(_, list)| lists(list, word))
                || lists(NEUTRAL, word)
                || table::time_unit(word).is_some()
                || (subject != Subject::Time && lists("request req", word))
        };
        // The keys of the objects around it do not qualify a key.
        let own = text.rsplit('.').find(|key| !key.is_empty()).unwrap_or_default();
        // nginx's `msec` holds seconds.
        let unit = words.iter().rev().find_map(|word| table::time_unit(word)).filter(|_| own != "msec");
        // A delay is a gap in a load generator's script, and a duration in a server's log.
        let is_plain = table::words(own).iter().all(|word| is_known(word) && word != "delay");
        Self { subject, is_plain, unit }
    }

    pub fn names_times(self) -> bool {
        self.subject >= Subject::Gap
    }
}

/// Whether a heading shows that each row sums up many requests.
pub fn names_a_total(heading: &str) -> bool {
    lists(TOTALS, &table::words(heading).concat())
}
