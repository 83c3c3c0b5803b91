//! Keeps the node's ResourceSlices equal to its cards.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::{Device, ResourceSlice};
use kube::api::{ListParams, PostParams, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;

use crate::host::Cards;
use crate::slice::{self, Offer};
use crate::{DRIVER, with_causes};

/// The pause after a failure doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", with_causes(.0))]
    Api(Box<kube::Error>),
    #[error(
        "the API server does not store shared devices; turn on the feature gate DRAConsumableCapacity in it and in \
         the scheduler"
    )]
    NotShared,
    #[error(
        "the API server stored {0} otherwise than it was sent; look for a webhook that changes resource slices"
    )]
    Altered(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Api(Box::new(error))
    }
}

/// What the publisher works with.
pub struct Publisher {
    /// The API server.
    pub client: Client,
    /// The node's name.
    pub node: String,
    /// What is offered of each card.
    pub offer: Offer,
}

impl Publisher {
    /// Publishes whenever the cards or the slices change. A kubelet deletes its node's slices when it starts.
    pub async fn run(&self, mut cards: watch::Receiver<Cards>) -> ! {
        let (mut pause, mut absence) = (SHORTEST_PAUSE, None);
        loop {
            let now = cards.borrow_and_update().clone();
            if let Some(why) = now.as_ref().err().filter(|&why| Some(why) != absence.as_ref()) {
                eprintln!("error: no card is offered until the daemon answers: {why}");
            }
            // Claims that are allocated stay so, and count again as soon as their card is back.
            let devices = self.offer.devices(now.as_deref().unwrap_or_default());
            absence = now.err();
            let outcome = match self.publish(devices).await {
                Ok(version) => tokio::select! {
                    outcome = self.await_change(&version) => outcome,
                    Ok(()) = cards.changed() => Ok(()),
                },
                Err(error) => Err(error),
            };
            pause = match outcome {
                Ok(()) => SHORTEST_PAUSE,
                Err(error) => {
                    eprintln!("error: cannot publish the cards of {}: {error}", self.node);
                    LONGEST_PAUSE.min(pause * 2)
                }
            };
            // At random, so that a cluster's drivers do not all return to a restarted API server at once.
            let fraction = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
            tokio::time::sleep(pause.mul_f64(0.5 + fraction / 2.0)).await;
        }
    }

    fn slices(&self) -> Api<ResourceSlice> {
        Api::all(self.client.clone())
    }

    fn selector(&self) -> String {
        format!("spec.nodeName={},spec.driver={DRIVER}", self.node)
    }

    /// Returns the resource version at which the slices were read.
    async fn publish(&self, devices: Vec<Device>) -> Result<String, Error> {
        let listed = self.slices().list(&ListParams::default().fields(&self.selector())).await?;
        let count = devices.len();
        let changes = slice::changes(&self.node, devices, listed.items);
        if !changes.is_empty() {
            // The node owns them, so that they go when it does.
            let owner = Api::<Node>::all(self.client.clone()).get(&self.node).await?.owner_ref(&());
            for mut slice in changes {
                if slice.metadata.resource_version.is_none() {
                    slice.owner_references_mut().extend(owner.clone());
                }
                self.write(&slice).await?;
            }
            eprintln!("offering {count} card{}", if count == 1 { "" } else { "s" });
        }
        Ok(listed.metadata.resource_version.unwrap_or_default())
    }

    async fn write(&self, slice: &ResourceSlice) -> Result<(), Error> {
        let (name, options) = (slice.name_any(), PostParams::default());
        let stored = match slice.metadata.resource_version {
            Some(_) => self.slices().replace(&name, &options, slice).await?,
            None => self.slices().create(&options, slice).await?,
        };
        match stored.spec.devices {
            devices if devices == slice.spec.devices => Ok(()),
            // The server drops the fields of a feature that is off, without a word.
            Some(devices) if devices.iter().any(|it| it.allow_multiple_allocations.is_none()) => {
                Err(Error::NotShared)
            }
            _ => Err(Error::Altered(name)),
        }
    }

    /// Returns at any change to the slices, or when the server ends the watch, as it does within five minutes.
    async fn await_change(&self, version: &str) -> Result<(), Error> {
        let watched = WatchParams::default().fields(&self.selector()).disable_bookmarks();
        pin!(self.slices().watch(&watched, version).await?).try_next().await?;
        Ok(())
    }
}
