//! The kubelet's plugin: it registers, and prepares each claim by writing its CDI spec.

use std::future::ready;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::claim::{BadClaim, Share};
use crate::grpc::{self, Answer, Call};
use crate::host::{self, Cards, Host};
use crate::protocol::{
    self, Claim, Claims, Device, PluginInfo, PrepareResponse, Prepared, RegistrationStatus,
    UnprepareResponse, Unprepared,
};
use crate::slice::{Card, pool};
use crate::{DRIVER, with_causes};

/// How long a claim waits for a daemon that is restarting. After a failure the kubelet waits over a minute.
const DAEMON_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read it from the API server: {}", with_causes(.0))]
    Api(#[from] Box<kube::Error>),
    #[error("it was deleted, and another has its name")]
    Replaced,
    #[error(transparent)]
    Claim(#[from] BadClaim),
    #[error("the node's daemon does not answer: {0}")]
    NoDaemon(String),
    #[error("the node's daemon no longer governs its card, {0}; create the pod and the claim again")]
    NoCard(String),
    #[error(
        "its {0} MiB are more than the card's budget now is, {1} MiB; create the pod and the claim again"
    )]
    BudgetShrank(u64, u64),
    #[error(transparent)]
    Host(#[from] host::Error),
}

/// What the plugin works with.
pub struct Plugin {
    /// The API server.
    pub client: Client,
    /// The node's name.
    pub node: String,
    /// The node itself.
    pub host: Host,
    /// Its cards.
    pub cards: watch::Receiver<Cards>,
}

impl Plugin {
    /// Answers one call of the kubelet's.
    pub async fn answer(&self, call: Call) -> Answer {
        match call.uri().path() {
            protocol::GET_INFO => grpc::unary(call, |()| ready(info())).await,
            protocol::NOTIFY_REGISTRATION_STATUS => grpc::unary(call, |status| async { note(status) }).await,
            protocol::PREPARE => grpc::unary(call, |claims| self.prepare_all(claims)).await,
            protocol::UNPREPARE => grpc::unary(call, |claims| ready(self.unprepare_all(claims))).await,
            _ => grpc::unimplemented(&call),
        }
    }

    async fn prepare_all(&self, Claims { claims }: Claims) -> PrepareResponse {
        let answers = claims.into_iter().map(|claim| async move {
            let prepared = match self.prepare(&claim).await {
                Ok(device) => Prepared { devices: vec![device], error: String::new() },
                Err(error) => Prepared { devices: Vec::new(), error: report(&claim, &error) },
            };
            (claim.uid, prepared)
        });
        PrepareResponse { claims: join_all(answers).await.into_iter().collect() }
    }

    async fn prepare(&self, claim: &Claim) -> Result<Device, Error> {
        let claims = Api::<ResourceClaim>::namespaced(self.client.clone(), &claim.namespace);
        let stored = claims.get(&claim.name).await.map_err(Box::new)?;
        if stored.metadata.uid.as_ref() != Some(&claim.uid) {
            return Err(Error::Replaced);
        }
        let share = Share::of(&stored, &self.node)?;
        let card = self.card(&share.device).await?;
        if share.vram_mib > card.budget_mib {
            return Err(Error::BudgetShrank(share.vram_mib, card.budget_mib));
        }
        let cdi_device = self.host.write_spec(&claim.uid, &card, &share.options).await?;
        eprintln!(
            "prepared {}/{} on {}: {}",
            claim.namespace,
            claim.name,
            card.uuid,
            share.options.join(" ")
        );
        Ok(Device {
            request_names: vec![share.request],
            pool_name: pool(&self.node, &share.device),
            device_name: share.device,
            cdi_device_ids: vec![cdi_device],
        })
    }

    async fn card(&self, device: &str) -> Result<Card, Error> {
        let mut cards = self.cards.clone();
        let _ = tokio::time::timeout(DAEMON_PATIENCE, cards.wait_for(Result::is_ok)).await;
        let cards = cards.borrow().clone().map_err(Error::NoDaemon)?;
        cards
            .into_iter()
            .find(|card| card.device_name() == device)
            .ok_or_else(|| Error::NoCard(device.into()))
    }

    /// The tenants have ended with their containers, so only the specs are left.
    fn unprepare_all(&self, Claims { claims }: Claims) -> UnprepareResponse {
        let answers = claims.into_iter().map(|claim| {
            let error = self.host.remove_spec(&claim.uid).err().map(|error| report(&claim, &error.into()));
            if error.is_none() {
                eprintln!("released {}/{}", claim.namespace, claim.name);
            }
            (claim.uid, Unprepared { error: error.unwrap_or_default() })
        });
        UnprepareResponse { claims: answers.collect() }
    }
}

fn info() -> PluginInfo {
    PluginInfo {
        r#type: "DRAPlugin".into(),
        name: DRIVER.into(),
        supported_versions: vec!["v1.DRAPlugin".into()],
    }
}

fn note(status: RegistrationStatus) {
    if status.plugin_registered {
        eprintln!("registered with the kubelet");
    } else {
        eprintln!(
            "error: the kubelet refuses the driver, which needs Kubernetes 1.34 or later: {}",
            status.error
        );
    }
}

/// Logs the error, and gives the text for the pod's event, in which the kubelet names the claim.
fn report(claim: &Claim, error: &Error) -> String {
    eprintln!("error: the claim {}/{}: {error}", claim.namespace, claim.name);
    error.to_string()
}
