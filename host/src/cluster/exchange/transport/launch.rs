//! Recognises launchers by the environment variables that they set.

use std::env;

use crate::{Error, Result};

/// What a launcher such as `mpirun`, `srun` or `torchrun` has told this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The launcher's name, for messages.
    pub launcher: &'static str,
    /// The number of processes that it started.
    pub ranks: usize,
    /// The number of this process among those on its machine, by which it can pick a GPU.
    pub local_rank: usize,
    offers_mpi: bool,
}

/// The variables of one launcher.
struct Launcher {
    name: &'static str,
    ranks: &'static str,
    local_rank: &'static str,
    /// If there are any, one of them must be set too, since scripts also export `ranks`.
    only_with: &'static [&'static str],
    /// If one of them is set, `ranks` counts the helpers of another launcher.
    not_with: &'static [&'static str],
    /// MPI can find the other processes if one of them is set.
    mpi_with: &'static [&'static str],
}

/// A process inherits the variables of every launcher above it, so the inner ones come first.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        only_with: &["TORCHELASTIC_RUN_ID"],
        ..Launcher::new("torchrun", "WORLD_SIZE", "LOCAL_RANK")
    },
    Launcher {
        mpi_with: &["OMPI_COMM_WORLD_SIZE"],
        ..Launcher::new("mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
    },
    Launcher::new("MVAPICH's launcher", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    // Not `SLURM_NTASKS`: that is also set for a batch script, which is one process.
    Launcher {
        not_with: &["OMPI_COMM_WORLD_SIZE", "MPI_LOCALRANKID"],
        mpi_with: &["PMIX_RANK", "PMI_RANK"],
        ..Launcher::new("srun", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
    },
    Launcher {
        not_with: &["OMPI_COMM_WORLD_SIZE"],
        mpi_with: &["PMI_SIZE"],
        ..Launcher::new("mpiexec", "PMI_SIZE", "MPI_LOCALRANKID")
    },
    Launcher::new("horovodrun", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"),
    Launcher::new("paddle.distributed.launch", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_RANK"),
    Launcher {
        only_with: &["RANK", "LOCAL_RANK"],
        ..Launcher::new("torchrun or a launcher like it", "WORLD_SIZE", "LOCAL_RANK")
    },
];

impl Launch {
    /// `None` unless this process is one of several that a launcher started. It needs no feature,
    /// so that a build without MPI can refuse to run as unconnected copies.
    pub fn detect() -> Option<Self> {
        LAUNCHERS.iter().find_map(Launcher::detect)
    }

    /// Fails if the launcher gives MPI no way to connect its processes.
    /// [`Cluster::mpi`](crate::cluster::Cluster::mpi) checks this too.
    pub fn ensure_mpi(&self) -> Result<()> {
        if self.offers_mpi {
            return Ok(());
        }
        let reason = format!(
            "{} has not set up Open MPI; start the ranks with mpirun, or with `srun --mpi=pmix`",
            self.launcher
        );
        Err(Error::invalid("launcher", reason))
    }
}

impl Launcher {
    const fn new(name: &'static str, ranks: &'static str, local_rank: &'static str) -> Self {
        Self { name, ranks, local_rank, only_with: &[], not_with: &[], mpi_with: &[] }
    }

    fn detect(&self) -> Option<Launch> {
        let number = |name| env::var(name).ok()?.trim().parse().ok();
        let any_set = |names: &[&str]| names.iter().any(|name| env::var_os(name).is_some());
        let ranks = number(self.ranks).filter(|&ranks| ranks > 1)?;
        let applies =
            (self.only_with.is_empty() || any_set(self.only_with)) && !any_set(self.not_with);
        applies.then(|| Launch {
            launcher: self.name,
            ranks,
            local_rank: number(self.local_rank).unwrap_or(0),
            offers_mpi: any_set(self.mpi_with),
        })
    }
}
