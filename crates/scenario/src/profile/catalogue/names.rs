//! Cards' names as people and `nvidia-smi` write them, compared word by word.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::datasheets::Datasheet;

/// Words that tell no card from another.
const BRANDS: [&str; 9] =
    ["nvidia", "geforce", "tesla", "jetson", "rtx", "nvgpu", "gpu", "generation", "edition"];
const SPELLINGS: [(&str, &str); 5] =
    [("ti", " ti "), ("super", " super "), ("pro", " pro "), ("mobile", "laptop"), ("notebook", "laptop")];

/// The words of a name: `RTX4060Ti 16 GB` has the model `4060` and `ti`, and the size `16`.
#[derive(Debug, Default)]
struct Words {
    model: BTreeSet<String>,
    sizes: BTreeSet<String>,
}

impl Words {
    fn of(name: &str) -> Self {
        let name = BRANDS.iter().fold(name.to_lowercase(), |name, brand| name.replace(brand, " "));
        let name = SPELLINGS.iter().fold(name, |name, (from, to)| name.replace(from, to));
        let letters: Vec<char> = name.chars().collect();
        let joined = |a: &char, b: &char| {
            a.is_alphanumeric() && b.is_alphanumeric() && !(a.is_numeric() && b.is_alphabetic())
        };
        let chunks = letters.chunk_by(joined).filter(|word| word[0].is_alphanumeric());
        let (mut chunks, mut words) = (chunks.map(String::from_iter).peekable(), Self::default());
        while let Some(word) = chunks.next() {
            let is_unit =
                |next: &String| word.parse::<u32>().is_ok() && ["g", "gb", "gib"].contains(&&**next);
            match chunks.next_if(is_unit) {
                Some(_) => words.sizes.insert(word),
                None => words.model.insert(if word.starts_with("sxm") { "sxm".into() } else { word }),
            };
        }
        words
    }
}

struct Entry {
    card: &'static Datasheet,
    id: Words,
    name: Words,
    /// All that a name for it may hold.
    any: Words,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let entry = |card: &'static Datasheet| Entry {
        card,
        id: Words::of(&card.id),
        name: Words::of(&card.name),
        any: Words::of(&format!("{} {} {} {}GB", card.id, card.name, card.also, card.gib)),
    };
    Datasheet::all().iter().map(entry).collect()
});

/// The cards that a name can mean.
pub(super) enum Meaning {
    /// It is their whole name; they differ in memory, and the first is the usual one.
    Exactly(Vec<&'static Datasheet>),
    /// It is part of their names.
    AnyOf(Vec<&'static Datasheet>),
    /// It holds words that no card's name has, and perhaps the name of the card that it is a variant of.
    VariantOf(Option<&'static Datasheet>),
}

pub(super) fn meaning(name: &str) -> Meaning {
    let Words { model, sizes } = Words::of(name);
    let holds = |it: &&Entry| model.is_subset(&it.any.model) && sizes.is_subset(&it.any.sizes);
    let holding = || ENTRIES.iter().filter(|_| !model.is_empty()).filter(holds);
    let exact = holding().filter(|it| it.id.model == model || it.name.model == model);
    let exact: Vec<_> = exact.map(|it| it.card).collect();
    if !exact.is_empty() {
        Meaning::Exactly(exact)
    } else if holding().next().is_some() {
        Meaning::AnyOf(holding().map(|it| it.card).collect())
    } else {
        let families = ENTRIES.iter().rev().filter(|it| it.id.model.is_subset(&model));
        let shared =
            |it: &&Entry| (it.any.model.intersection(&model).count(), sizes.is_subset(&it.any.sizes));
        Meaning::VariantOf(families.max_by_key(shared).map(|it| it.card))
    }
}

/// The cards whose short names start like `name`, as `rtx4070` and `rtx4090` do for `RTX 40`.
pub(super) fn starting_like(name: &str) -> Vec<&'static Datasheet> {
    let bare = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let start = ["nvidia", "geforce", "series"].iter().fold(bare(name), |name, word| name.replace(word, ""));
    Datasheet::all().iter().filter(|card| start.len() > 2 && bare(&card.id).starts_with(&start)).collect()
}
