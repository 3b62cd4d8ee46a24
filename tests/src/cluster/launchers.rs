//! The commands in the environments that launchers set up.

use std::process::Command;

use crate::command::{Shell, assert_refused, json};

const SRUN: &str = "SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0";

fn shell() -> Shell {
    let shell = Shell::new("cpu");
    shell.scratch.write("a.csv", "label,item\n".to_owned() + &"1,a\n0,b\n".repeat(5));
    shell
}

fn under(variables: &str, mut command: Command) -> Command {
    command.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap()));
    command
}

#[test]
fn processes_that_cannot_be_joined_are_refused_by_name() {
    let shell = shell();
    for (variables, launcher) in [
        (SRUN, "4 ranks that srun"),
        ("WORLD_SIZE=2 RANK=1 LOCAL_RANK=1 TORCHELASTIC_RUN_ID=none", "2 ranks that torchrun"),
        ("WORLD_SIZE=2 RANK=0", "torchrun or a launcher like it"),
        ("SLURM_STEP_NUM_TASKS=1 WORLD_SIZE=8 LOCAL_RANK=0", "8 ranks that torchrun"),
        ("OMPI_COMM_WORLD_SIZE=2 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=none", "8 ranks that torchrun"),
        ("MV2_COMM_WORLD_SIZE=2", "MVAPICH"),
        ("HOROVOD_SIZE=2", "horovodrun"),
        ("PADDLE_TRAINERS_NUM=2", "paddle.distributed.launch"),
    ] {
        let train = || under(variables, shell.command("train --data a.csv"));
        let message = assert_refused(&mut train(), launcher);
        assert!(message.contains("has not set up Open MPI"), "{message}");
        assert_eq!(json(train().arg("--alone"))["rows"], 10);
    }
}

#[test]
fn no_command_runs_as_unconnected_copies() {
    let shell = shell();
    shell.json("train --data a.csv --save m");
    shell.scratch.write("edges", "1 2\n");
    for line in [
        "eval --data a.csv --model m",
        "predict --data a.csv --model m --out p.txt",
        "sample --edges edges --nodes 1 --fanouts 1 --device cpu",
        "demo --device cpu",
    ] {
        assert_refused(&mut under(SRUN, shell.command(line)), "srun started");
    }
    assert!(!shell.scratch.path("p.txt").exists());
}

#[test]
fn a_single_process_needs_no_flag() {
    let shell = shell();
    for variables in [
        // A batch script, which has room for four tasks and may have prepared for them.
        "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_NPROCS=4 SLURM_PROCID=0 SLURM_LOCALID=0 WORLD_SIZE=4",
        "SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0 PMI_SIZE=1",
        "WORLD_SIZE=1 RANK=0 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=none",
        // `mpirun -n 1`, which has started a helper on each of three machines through Slurm.
        "OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=3",
    ] {
        assert_eq!(json(&mut under(variables, shell.command("train --data a.csv")))["rows"], 10);
    }
}
