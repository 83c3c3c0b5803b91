//! `cotenant evict`, `wake` and `priority`

use cotenant_live::Action;

use super::status::SocketArg;
use super::{Failure, output};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Take a tenant's memory off the card; an idle tenant returns with its next work, a busy one after `wake`
    Evict(Tenant),
    /// Bring an evicted tenant back, as if it had work
    Wake(Tenant),
    /// Change a running tenant's priority
    Priority {
        #[command(flatten)]
        tenant: Tenant,
        /// Higher wins
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
}

#[derive(Debug, clap::Args)]
pub struct Tenant {
    /// The tenant, as `status` names it
    name: String,
    #[command(flatten)]
    socket: SocketArg,
}

pub fn run(command: Command) -> Result<(), Failure> {
    let (tenant, action) = match command {
        Command::Evict(tenant) => (tenant, Action::Evict),
        Command::Wake(tenant) => (tenant, Action::Wake),
        Command::Priority { tenant, priority } => (tenant, Action::Priority(priority)),
    };
    output::print(cotenant_live::steer(tenant.socket.path.as_deref(), &tenant.name, action)?)
}
