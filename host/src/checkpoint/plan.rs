//! The writer's steps in a table's save: choosing what goes under the new layer, and committing it.

use super::block::file_layouts;
use super::fold::{first_to_fold, fold, needs_full_save, sizes};
use super::manifest::Layer;
use super::share::{SavePlan, Share, combine};
use super::{Contents, LayerInfo, LayerKind, Save, Writer};
use crate::Result;
use crate::embedding::TableConfig;

impl Writer {
    /// Starts a save, which [`commit_shares`](Writer::commit_shares) ends.
    pub(super) fn plan(&mut self, config: &TableConfig, save: Save) -> Result<SavePlan> {
        let (kind, kept) = self.choose_layers(config, save)?;
        let id = self.begin()?;
        let kept = self.fold_if_many(kept, config).inspect_err(|error| self.give_up(error))?;
        Ok(SavePlan { folder: self.folder.clone(), id, kind, kept })
    }

    /// The kind of the new layer, and the layers that go under it.
    fn choose_layers(&self, config: &TableConfig, save: Save) -> Result<(LayerKind, Vec<Layer>)> {
        let is_for_serving = save.is_for_serving();
        let mut stackable = None;
        if let Some(current) = &self.current {
            let Contents::Table(old) = &current.contents else {
                return Err(self.refuse("it holds a graph, which a table would replace"));
            };
            if is_for_serving && !current.is_for_serving() {
                return Err(self
                    .refuse("it holds a full checkpoint, which a save for serving would replace"));
            }
            stackable = match save {
                Save::Delta(_) => Some(self.under_delta(&current.layers, &old.config, config)?),
                _ => {
                    let is_alike = old.config.difference(config).is_none()
                        && current.is_for_serving() == is_for_serving;
                    is_alike.then(|| current.layers.clone())
                }
            };
        }
        // A `ctr` base has other rows than its deltas come to, so it is saved only on request.
        let is_ctr = config.ensure_ctr().is_ok();
        let is_light = |layers: &[Layer]| !needs_full_save(&sizes(layers));
        Ok(match (save, stackable) {
            (Save::Increment, Some(layers)) if is_light(&layers) => (LayerKind::Increment, layers),
            (Save::Delta(_), Some(layers)) if is_ctr || is_light(&layers) => {
                (LayerKind::Delta, layers)
            }
            (Save::Delta(_), None) if is_ctr => (LayerKind::Delta, Vec::new()),
            (Save::Base(_) | Save::Delta(_), _) => (LayerKind::Base, Vec::new()),
            (Save::Full | Save::Increment | Save::EndOfDay, _) => (LayerKind::Full, Vec::new()),
        })
    }

    /// The layers of a table with the `old` settings, as those of one that may have gained key spaces.
    fn under_delta(
        &self,
        layers: &[Layer],
        old: &TableConfig,
        new: &TableConfig,
    ) -> Result<Vec<Layer>> {
        if let Some(why) = old.delta_difference(new) {
            let reason = "it holds the rows of a table with other settings";
            return Err(self.unsuitable(format!("{reason}: {why}; save a new base")));
        }
        // The lists of waiting keys, which come last, are empty in a save for serving.
        let lists = new.list_layouts().len();
        let widened = |mut layer: Layer| {
            layer.rows.resize(lists, 0);
            layer
        };
        Ok(layers.iter().cloned().map(widened).collect())
    }

    /// Layers that load as `layers` do. The folder has them only once the save is committed.
    fn fold_if_many(&mut self, mut layers: Vec<Layer>, config: &TableConfig) -> Result<Vec<Layer>> {
        if let Some(first) = first_to_fold(&sizes(&layers)) {
            let (id, replaced) = (self.extra_id()?, layers.split_off(first));
            let layouts = file_layouts(config, replaced[0].kind.is_for_serving());
            layers.push(fold(&self.folder, id, &replaced, &layouts)?);
        }
        Ok(layers)
    }

    /// Commits the share of every process, or gives the save up if one of them failed.
    pub(super) fn commit_shares(
        &mut self,
        plan: SavePlan,
        shares: Result<Vec<Share>>,
    ) -> Result<LayerInfo> {
        let written = shares.and_then(|shares| {
            let table = combine(shares.iter().map(|share| Ok(share.table.clone())))?;
            let mut layer = Layer::new(plan.kind);
            for Share { layer: share, .. } in shares {
                layer.rows.resize(share.rows.len(), 0);
                layer.rows.iter_mut().zip(share.rows).for_each(|(sum, rows)| *sum += rows);
                layer.erasures.extend(share.erasures);
                layer.parts.extend(share.parts);
            }
            // A process on another machine may have written to a folder that is not this one.
            layer.files().try_for_each(|part| part.ensure_present(&self.folder))?;
            Ok((Contents::Table(table), plan.kept.into_iter().chain([layer]).collect()))
        });
        self.end(plan.id, written)
    }
}
