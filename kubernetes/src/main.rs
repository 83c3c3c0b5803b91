//! The driver's process, one on each node.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use cotenant_dra::host::Host;
use cotenant_dra::plugin::Plugin;
use cotenant_dra::publisher::Publisher;
use cotenant_dra::slice::Offer;
use cotenant_dra::{grpc, with_causes};
use kube::config::{InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// The kubelet sends this socket's path, percent-encoded, as its calls' HTTP/2 authority, and the `h2` crate resets a
/// stream whose host has a `%`. With an `@` in the name, all of those fall in the part for a user's name.
const SOCKET: &str = "gpu@cotenant.dev.sock";

/// Offer this node's GPUs to Kubernetes, and make each claim on them a tenant of the node's cotenant daemon
#[derive(Debug, Parser)]
#[command(version)]
struct Args {
    /// This node's name in the cluster
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node: String,
    /// Reach the cluster with this file [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The folder in which the kubelet looks for plugins
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/plugins_registry")]
    registry_dir: PathBuf,
    #[command(flatten)]
    host: Host,
    #[command(flatten)]
    offer: Offer,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot use {0}: {1}")]
    Kubeconfig(PathBuf, KubeconfigError),
    #[error("no service account is mounted ({0}); outside a pod, give --kubeconfig")]
    NotInPod(#[from] InClusterError),
    #[error("cannot make a client for the API server: {}", with_causes(.0))]
    Client(#[from] Box<kube::Error>),
    #[error("cannot listen on {0}: {1}; give the kubelet's plugins_registry folder with --registry-dir")]
    Listen(PathBuf, io::Error),
    #[error("cannot serve the kubelet: {}", with_causes(.0))]
    Serve(#[from] tonic::transport::Error),
    #[error("cannot wait for signals: {0}")]
    Signals(#[from] io::Error),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A driver acts for a whole node, so it never falls back on whichever cluster a user last worked with.
async fn client(kubeconfig: Option<PathBuf>) -> Result<Client, Error> {
    let config = match kubeconfig {
        None => Config::incluster()?,
        Some(file) => {
            let options = KubeConfigOptions::default();
            let config =
                async { Config::from_custom_kubeconfig(Kubeconfig::read_from(&file)?, &options).await };
            config.await.map_err(|error| Error::Kubeconfig(file, error))?
        }
    };
    Ok(Client::try_from(config).map_err(Box::new)?)
}

async fn run(Args { node, kubeconfig, registry_dir, host, offer }: Args) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = client(kubeconfig).await?;
    let (sender, cards) = watch::channel(host.cards().await);

    let socket = registry_dir.join(SOCKET);
    // A driver that was killed has left its socket. Any other failure shows in binding.
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket).map_err(|error| Error::Listen(socket.clone(), error))?;

    let publisher = Publisher { client: client.clone(), node: node.clone(), offer };
    let plugin = Arc::new(Plugin { client, node, host: host.clone(), cards: cards.clone() });
    let route = move |call| {
        let plugin = Arc::clone(&plugin);
        async move { plugin.answer(call).await }
    };
    let outcome = tokio::select! {
        never = host.follow(sender) => never,
        never = publisher.run(cards) => never,
        outcome = grpc::serve(listener, route) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // The specs and the slices stay for the next driver. If none comes in 30 s, the kubelet deletes the slices.
    let _ = std::fs::remove_file(&socket);
    Ok(outcome?)
}
