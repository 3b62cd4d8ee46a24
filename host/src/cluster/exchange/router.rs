//! A cluster's one way to reach its shards and its other ranks.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::arrays::{End, Traffic};
use super::local::Paths;
use super::ranks::Ranks;
use crate::cluster::links::Path;
use crate::cluster::message::{Received, Request, Subject};
use crate::device::Scratch;
use crate::{Error, Result, Stream};

pub struct Router {
    /// The stream of each shard of this process.
    owners: Vec<Stream>,
    /// For each of them, room for each array of an exchange.
    receive_buffers: Vec<Vec<Scratch<u8>>>,
    topology: Topology,
    /// The tables and graphs that have been made.
    subjects: u64,
    pub traffic: Traffic,
}

pub enum Topology {
    Local(Paths),
    Ranks(Ranks),
}

impl Router {
    pub fn new(owners: Vec<Stream>, topology: Topology) -> Self {
        let receive_buffers = owners.iter().map(|_| Vec::new()).collect();
        Self { owners, receive_buffers, topology, subjects: 0, traffic: Traffic::default() }
    }

    /// The subject for a new table or graph. Fails on every rank unless all describe it alike.
    pub fn new_subject(&mut self, what: &'static str, description: &str) -> Result<Subject> {
        self.ensure_same(what, description)?;
        self.subjects += 1;
        Ok(Subject(self.subjects))
    }

    /// Until the next such call, a step fails unless it is about `subject` on every rank.
    pub fn set_subject(&mut self, subject: Subject) {
        if let Topology::Ranks(ranks) = &mut self.topology {
            ranks.subject = subject;
        }
    }

    pub fn path(&self, from: usize, to: usize) -> Option<Path> {
        match &self.topology {
            Topology::Local(paths) => paths.get(from, to),
            Topology::Ranks(ranks) => (from == to && to == ranks.rank()).then_some(Path::Direct),
        }
    }

    /// Has the shards of this process `serve` the `requests`, and those of the other ranks.
    /// Afterwards the callers' streams follow the shards' work.
    ///
    /// `serve` gets what each of those shards received, and a function `ready`. If it changes the
    /// shards, it first makes every allocation and then calls `ready`, which fails unless all ranks
    /// have got as far. After that the exchange allocates nothing.
    ///
    /// # Panics
    /// If there is no request, or a rank has several, or they differ in their kinds of array.
    pub(in crate::cluster) fn exchange(
        &mut self,
        operation: &'static str,
        requests: Vec<Request<'_>>,
        serve: impl for<'r> FnOnce(Vec<Received<'r>>, &mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (first, shards) = match &self.topology {
            Topology::Local(_) => (0, self.owners.len()),
            Topology::Ranks(ranks) => (ranks.rank(), ranks.count()),
        };
        let callers: Vec<End> =
            requests.into_iter().map(|own| End::of_caller(own, shards)).collect();
        let kinds = |end: &End| Vec::from_iter(end.arrays.iter().map(|array| array.is_output));
        assert!(callers[1..].iter().all(|caller| kinds(caller) == kinds(&callers[0])));
        for caller in &callers {
            for array in &caller.arrays {
                let Traffic { kept, sent, received, .. } = &mut self.traffic;
                let own = array.sizes[first + caller.index];
                *(if array.is_output { received } else { sent }) += (array.bytes() - own) as u64;
                *kept += own as u64;
            }
        }
        let Self { owners, receive_buffers, topology, traffic, .. } = self;
        // SAFETY: the arrays are spans on their callers' streams, which stay borrowed until this
        // returns, and all callers have the same kinds.
        unsafe {
            match (topology, &callers[..]) {
                (Topology::Local(paths), _) => {
                    paths.exchange(&callers, owners, receive_buffers, traffic, serve)
                }
                (Topology::Ranks(ranks), [caller]) => {
                    ranks.exchange(operation, caller, &owners[0], &mut receive_buffers[0], serve)
                }
                (Topology::Ranks(_), _) => panic!("a rank has one caller"),
            }
        }
    }

    /// The bytes of every rank.
    pub fn gather_bytes(&mut self, operation: &'static str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        match &mut self.topology {
            Topology::Local(_) => Ok(vec![own.to_vec()]),
            Topology::Ranks(ranks) => ranks.gather(operation, own),
        }
    }

    /// The value of every rank.
    pub fn gather<T: Serialize + DeserializeOwned + Clone>(
        &mut self,
        operation: &'static str,
        own: &T,
    ) -> Result<Vec<T>> {
        let Topology::Ranks(ranks) = &mut self.topology else { return Ok(vec![own.clone()]) };
        let garbled = |error: serde_json::Error| Error::invalid("message", error.to_string());
        let all = ranks.gather(operation, &serde_json::to_vec(own).map_err(garbled)?)?;
        all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)).collect()
    }

    /// Fails on every rank unless all have the same text.
    pub fn ensure_same(&mut self, what: &'static str, text: &str) -> Result<()> {
        let all = self.gather_bytes("compare", text.as_bytes())?;
        let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
        let same = all[0].iter().zip(&all[rank]).take_while(|(a, b)| a == b).count();
        let excerpt = |text: &[u8]| {
            let around = same.saturating_sub(24)..text.len().min(same + 24);
            String::from_utf8_lossy(&text[around]).into_owned()
        };
        let (theirs, first) = (excerpt(&all[rank]), excerpt(&all[0]));
        let reason = format!("it differs from rank 0 in {what}: `{theirs}` against `{first}`");
        self.agreed(Err(Error::Rank { rank, reason }))
    }

    /// Marks a result as one that every rank has.
    pub fn agreed<R>(&mut self, result: Result<R>) -> Result<R> {
        if let Topology::Ranks(ranks) = &mut self.topology {
            ranks.all_know |= result.is_err();
        }
        result
    }

    /// Starts a collective call.
    pub fn begin(&mut self) {
        if let Topology::Ranks(ranks) = &mut self.topology {
            ranks.all_know = false;
        }
    }

    /// Ends a collective call. An error that only this rank has goes to the others.
    pub fn end<R>(&mut self, result: Result<R>) -> Result<R> {
        result.inspect_err(|error| self.tell_others(error))
    }

    /// Ends a collective call that has failed.
    pub fn tell_others(&mut self, error: &Error) {
        if let Topology::Ranks(ranks) = &mut self.topology
            && !ranks.all_know
        {
            ranks.fail(&error.to_string());
            ranks.all_know = true;
        }
    }

    pub fn abandon(&mut self, reason: &str) {
        if let Topology::Ranks(ranks) = &mut self.topology {
            ranks.fail(reason);
        }
    }
}
