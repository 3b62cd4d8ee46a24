//! What becomes of a table's rows under other settings.

use std::collections::HashMap;
use std::fmt::Display;

use warpstore_kernels::embedding::table::Clock;

use super::accessor::{Accessor, CtrRule};
use super::clocks::{Clocks, clock, clock_after};
use super::config::TableConfig;
use super::rows::Rows;

/// The way from the rows of one table to those of another.
pub struct Conversion<'a> {
    from: &'a TableConfig,
    to: TableConfig,
    /// For each key space of `from`, the one that gets its rows.
    targets: Vec<Option<usize>>,
}

/// Some consecutive words of a row's state.
struct StatePart {
    /// The optimizer that they belong to.
    owner: String,
    fresh: Vec<f32>,
}

impl<'a> Conversion<'a> {
    /// For a load. A key space finds its rows by its name or, if either side has none, by its number.
    /// Returns the reason if the rows cannot be converted.
    pub fn by_name(from: &'a TableConfig, to: &TableConfig) -> Result<Self, String> {
        let names = from.names().into_iter().zip(0..);
        let (numbers, mut targets) =
            (HashMap::<_, usize>::from_iter(names), vec![None; from.spaces.len()]);
        let mut unfound = Vec::new();
        for (space, own) in to.spaces.iter().enumerate() {
            match own.name.as_ref().and_then(|name| numbers.get(name)) {
                Some(&source) => targets[source] = Some(space),
                None => unfound.push(space),
            }
        }
        for &space in unfound.iter().filter(|&&space| space < from.spaces.len()) {
            if from.spaces[space].name.is_none() || to.spaces[space].name.is_none() {
                targets[space].get_or_insert(space);
            }
        }
        // Otherwise a misspelt name, or a space that has moved up, would lose trained rows.
        if let (Some(lost), Some(&space)) =
            (targets.iter().position(Option::is_none), unfound.first())
        {
            let (lost, space) = (from.name_of(lost), to.name_of(space));
            return Err(format!(
                "key space `{lost}` would be left out, while the table's `{space}` is not among the \
                 saved names; choose key spaces with `TableConfig::only_spaces`"
            ));
        }
        Self::new(from, to, targets)
    }

    /// For a live table, whose key spaces keep their numbers, and so their shards.
    pub fn by_number(from: &'a TableConfig, to: &TableConfig) -> Result<Self, String> {
        let names =
            to.spaces.iter().enumerate().filter_map(|(at, own)| Some((own.name.as_ref()?, at)));
        let numbers = HashMap::<_, _>::from_iter(names);
        for (space, own) in from.spaces.iter().enumerate() {
            let named = own.name.as_ref().and_then(|name| numbers.get(name));
            if space >= to.spaces.len() || named.is_some_and(|&number| number != space) {
                let name = from.name_of(space);
                return Err(format!(
                    "key space `{name}` would be left out or moved, which only a load does"
                ));
            }
        }
        Self::new(from, to, (0..from.spaces.len()).map(Some).collect())
    }

    fn new(
        from: &'a TableConfig,
        to: &TableConfig,
        targets: Vec<Option<usize>>,
    ) -> Result<Self, String> {
        let own = Self { from, to: to.clone(), targets };
        let reason = own.pairs().find_map(|pair| value_difference((from, to), pair));
        reason.map_or(Ok(own), Err)
    }

    /// Each key space that is taken over, with its new number.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.targets.iter().enumerate().filter_map(|(space, &target)| Some((space, target?)))
    }

    /// Whether every key space is taken over.
    pub fn keeps_every_space(&self) -> bool {
        self.targets.iter().all(Option::is_some)
    }

    /// Whether the rows that are taken over keep their numbers of words.
    pub fn keeps_layouts(&self) -> bool {
        self.pairs().all(|(old, new)| self.from.row_layout(old) == self.to.row_layout(new))
    }

    /// Whether every list stays as it is, and there is no new one.
    pub fn changes_nothing(&self) -> bool {
        let stays = |(space, &target): (usize, &Option<usize>)| target == Some(space);
        self.from.difference(&self.to).is_none() && self.targets.iter().enumerate().all(stays)
    }

    /// The list that gets the rows of an old one.
    pub fn list(&self, list: usize) -> Option<usize> {
        let spaces = self.from.spaces.len();
        let target = self.targets[list % spaces]?;
        if list < spaces {
            return Some(target);
        }
        (self.to.min_count_of(target) > 1).then_some(self.to.spaces.len() + target)
    }

    /// Rows of an old list as those of the new one, unless they are left out. The table has had
    /// `steps` pushes. Returns the reason if a row cannot be converted.
    pub fn rows(
        &self,
        list: usize,
        mut rows: Rows,
        steps: u64,
    ) -> Result<Option<(usize, Rows)>, String> {
        let Some(target) = self.list(list) else { return Ok(None) };
        if list >= self.from.spaces.len() {
            return Ok(Some((target, rows)));
        }
        if let Some(key) = self.to.padding_key(target).filter(|key| rows.keys.contains(key)) {
            let space = self.from.name_of(list);
            return Err(format!("the padding key {key} has a row in key space `{space}`"));
        }
        let (old, new) = (self.from.state_parts(list), self.to.state_parts(target));
        if old.iter().zip(&new).any(|(old, new)| old.owner != new.owner) {
            let mut state = Vec::with_capacity(rows.keys.len() * self.to.row_layout(target).state);
            let mut rest = &rows.state[..];
            for (old, new) in rows.keys.iter().flat_map(|_| old.iter().zip(&new)) {
                let words = rest.split_off(..old.fresh.len()).expect("the rows have their layout");
                state.extend(if old.owner == new.owner { words } else { &new.fresh });
            }
            rows.state = state;
        }
        if self.from.track_usage != self.to.track_usage {
            rows.tags = self.to.fresh_tags(steps).repeat(rows.keys.len());
        }
        Ok(Some((target, rows)))
    }

    /// The new table's clocks. Adam starts to count in a key space that did not have it.
    pub fn clocks(&self, old: &Clocks) -> Clocks {
        let carried =
            |old: Clock, from, to| if from == to { old } else { clock_after(old.steps, to) };
        let mut spaces = vec![clock(0, [1.0; 2]); self.to.spaces.len()];
        for (space, target) in self.pairs().filter(|&(space, _)| self.from.has_adam(space)) {
            spaces[target] =
                carried(old.spaces[space], self.from.betas(space), self.to.betas(target));
        }
        Clocks {
            table: carried(old.table, self.from.accessor.betas(), self.to.accessor.betas()),
            spaces,
        }
    }
}

impl TableConfig {
    /// The state of a new row of a key space.
    pub(crate) fn fresh_state(&self, space: usize) -> Vec<f32> {
        self.state_parts(space).into_iter().flat_map(|part| part.fresh).collect()
    }

    /// The tags of a row that is created after this many pushes.
    pub(crate) fn fresh_tags(&self, steps: u64) -> Vec<u32> {
        match self.accessor {
            Accessor::Ctr(_) => vec![u32::MAX, 0, 0],
            _ if !self.track_usage => Vec::new(),
            _ => vec![0, 0, steps as u32, (steps >> 32) as u32 | u32::from(steps > 0) << 31],
        }
    }

    fn state_parts(&self, space: usize) -> Vec<StatePart> {
        let dim = self.spaces[space].dim;
        match self.accessor {
            Accessor::Plain { optimizer, .. } => {
                let own = self.spaces[space].optimizer.unwrap_or(optimizer);
                let fresh = vec![own.for_kernel().initial_state; self.row_layout(space).state];
                vec![StatePart { owner: own.name().to_owned(), fresh }]
            }
            Accessor::Ctr(ctr) => {
                let part = |rule: CtrRule, len| StatePart {
                    owner: format!("{:?}", rule.optimizer),
                    fresh: rule.initial_state(len).collect(),
                };
                let delta_score = StatePart { owner: String::new(), fresh: vec![0.0] };
                vec![delta_score, part(ctr.weight, 1), part(ctr.vector, dim)]
            }
        }
    }

    /// The first setting by which the lists of rows under these settings are not those under `new`.
    pub(crate) fn difference(&self, new: &Self) -> Option<String> {
        let (spaces, new_spaces) = (self.spaces.len(), new.spaces.len());
        let in_space = |space: usize| {
            if let (Some(old), Some(new)) = (&self.spaces[space].name, &new.spaces[space].name)
                && old != new
            {
                return Some(changed(format!("the name of key space {space}"), old, new));
            }
            value_difference((self, new), (space, space)).or_else(|| {
                let mut parts = self.state_parts(space).into_iter().zip(new.state_parts(space));
                let (old, new) = parts.find(|(old, new)| old.owner != new.owner)?;
                Some(changed(self.setting_of("optimizer", space), old.owner, new.owner))
            })
        };
        if let Some(reason) = (0..spaces.min(new_spaces)).find_map(in_space) {
            return Some(reason);
        }
        if spaces != new_spaces {
            let extra =
                if spaces < new_spaces { new.name_of(spaces) } else { self.name_of(new_spaces) };
            let counts = changed("the number of key spaces".into(), spaces, new_spaces);
            return Some(format!("{counts}, and only one side has `{extra}`"));
        }
        if self.track_usage != new.track_usage {
            return Some(changed("`track_usage`".into(), self.track_usage, new.track_usage));
        }
        let differs =
            |&space: &usize| (self.min_count_of(space) > 1) != (new.min_count_of(space) > 1);
        let space = (0..spaces).find(differs)?;
        Some(changed(
            self.setting_of("`min_count`", space),
            self.min_count_of(space),
            new.min_count_of(space),
        ))
    }

    fn setting_of(&self, setting: &str, space: usize) -> String {
        format!("the {setting} of key space `{}`", self.name_of(space))
    }
}

/// The setting by which the values of two key spaces differ, if any.
fn value_difference(
    (from, to): (&TableConfig, &TableConfig),
    (space, target): (usize, usize),
) -> Option<String> {
    let accessors = [from, to].map(|own| if own.ensure_ctr().is_ok() { "ctr" } else { "plain" });
    let (dim, new_dim) = (from.spaces[space].dim, to.spaces[target].dim);
    if accessors[0] != accessors[1] {
        return Some(changed("the accessor".into(), accessors[0], accessors[1]));
    }
    (dim != new_dim).then(|| changed(from.setting_of("dim", space), dim, new_dim))
}

fn changed(setting: String, old: impl Display, new: impl Display) -> String {
    format!("{setting} was {old}, but would be {new}")
}
