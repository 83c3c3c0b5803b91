//! A scenario as written: parsed, open to changes, and not yet validated.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cotenant_core::TenantId;

use crate::error::Flaw;
use crate::files::{Files, Folder};
use crate::limits::MAX_FILE;
use crate::read::{self, Fit};
use crate::source::{self, Source};
use crate::syntax::{self, Node};
use crate::text::{self, PastLimit};
use crate::{Profile, ScenarioError, Spec, setting};

/// A parsed scenario that remembers where each value was written.
///
/// Clones share the files that have been read, so trying many variations of one scenario is cheap.
#[derive(Clone, Debug)]
pub struct Document {
    /// The file, then each setting.
    sources: Vec<Arc<Source>>,
    root: Node,
    files: Arc<Files>,
}

impl Document {
    /// Parses the file at `path`.
    pub fn open(path: &Path) -> Result<Self, ScenarioError> {
        let name = path.display().to_string();
        let text = source::read_file(path).map_err(|cause| ScenarioError::unreadable(&name, &cause))?;
        Self::parse(&text, &name, Folder::Disk(path.parent().unwrap_or(path).to_owned()))
    }

    /// Parses all that `reader` gives, up to the limit on a file's size.
    pub fn read(reader: impl Read, name: &str, folder: Folder) -> Result<Self, ScenarioError> {
        let text =
            text::read_from(reader, MAX_FILE).map_err(|cause| ScenarioError::unreadable(name, &cause))?;
        Self::parse(&text, name, folder)
    }

    /// Parses `text`, which messages call `name` and whose paths lead into `folder`.
    pub fn parse(text: &str, name: &str, folder: Folder) -> Result<Self, ScenarioError> {
        if text.len() as u64 > MAX_FILE.0 {
            return Err(ScenarioError::unreadable(name, &std::io::Error::other(PastLimit(MAX_FILE))));
        }
        let sources = vec![Arc::new(Source::new(name, text))];
        match syntax::parse(&sources[0].text, 0, 0) {
            Ok(root) => Ok(Self { sources, root, files: Arc::new(Files::new(folder)) }),
            Err(flaw) => Err(ScenarioError::located(vec![flaw], &sources)),
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.sources[0].name
    }

    /// Where its paths lead.
    pub fn folder(&self) -> &Folder {
        &self.files.folder
    }

    /// The files that validating it, or any clone of it, has opened so far.
    pub fn files_read(&self) -> Vec<PathBuf> {
        self.files.opened().iter().cloned().collect()
    }

    /// Changes one value: `slice=1ms`, `detector.deadline=20ms`, `vlm.work.pieces=90`, `*.process=None`.
    /// Whether the field exists and the value suits it is found by [`validate`](Self::validate).
    pub fn set(&mut self, setting: &str) -> Result<(), ScenarioError> {
        let source = Arc::new(Source::new("setting", setting));
        self.sources.push(Arc::clone(&source));
        let applied = setting::apply(&mut self.root, &source.text, self.sources.len() - 1);
        applied.map_err(|flaw| ScenarioError::located(vec![flaw], &self.sources))
    }

    /// Changes the card to a built-in one, or to a profile file relative to the working directory.
    pub fn set_device(&mut self, device: &str) -> Result<(), ScenarioError> {
        let file = std::path::absolute(device)
            .ok()
            .filter(|path| !Profile::BUILT_IN.contains(&device) && path.exists() && !path.is_dir());
        let device = file.map_or(device.to_owned(), |path| path.display().to_string());
        self.set(&format!("device={}", crate::write::quoted(&device)))
    }

    /// Reads the files that the scenario names and checks all of it, also that its card can run it.
    pub fn validate(&self) -> Result<Spec, ScenarioError> {
        self.read_for(Fit::Profile)
    }

    /// As [`validate`](Self::validate), for a real card: whether partitions and launch shapes fit is
    /// left to the backend.
    pub fn validate_for_any_card(&self) -> Result<Spec, ScenarioError> {
        self.read_for(Fit::AnyCard)
    }

    fn read_for(&self, fit: Fit) -> Result<Spec, ScenarioError> {
        read::read(&self.root, &self.files, fit).map_err(|flaws| ScenarioError::located(flaws, &self.sources))
    }

    /// Whether the tenant at that position gives `field` a value, at any depth, or leaves it to its default.
    pub fn states(&self, tenant: usize, field: &str) -> bool {
        self.root
            .field("tenants")
            .and_then(|list| list.items().get(tenant))
            .is_some_and(|it| it.mentions(field))
    }

    /// Gives a problem found later, such as a backend's refusal, a place: the tenant, or the list of them.
    pub fn blame(&self, tenant: Option<TenantId>, reason: &str) -> ScenarioError {
        let list = self.root.field("tenants").unwrap_or(&self.root);
        let node = tenant.and_then(|tenant| list.items().get(tenant.index())?.field("name")).unwrap_or(list);
        ScenarioError::located(vec![Flaw::new(node.span, reason, "")], &self.sources)
    }
}

/// The built-in profile named `device`, or the one in the file at that path.
pub fn load_profile(device: &str) -> Result<Arc<Profile>, ScenarioError> {
    let sources = [Arc::new(Source::new("device", &crate::write::quoted(device)))];
    let node = syntax::parse(&sources[0].text, 0, 0).map_err(|flaw| vec![flaw]);
    let profile = node.and_then(|node| read::profile(&node, &Files::new(Folder::Disk("".into()))));
    profile.map_err(|flaws| ScenarioError::located(flaws, &sources))
}

/// Reads and validates the scenario at `path`.
pub fn load(path: impl AsRef<Path>) -> Result<Spec, ScenarioError> {
    Document::open(path.as_ref())?.validate()
}

/// Validates the scenario in `text`, which messages call `name` and whose paths are relative to `base_dir`.
pub fn parse(text: &str, name: &str, base_dir: impl AsRef<Path>) -> Result<Spec, ScenarioError> {
    Document::parse(text, name, Folder::Disk(base_dir.as_ref().to_owned()))?.validate()
}
