//! Names the leaves of a schema, without the levels that only spell out a list or a map.

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

pub fn of_leaves(schema: &Type) -> Vec<String> {
    let mut names = Vec::new();
    schema.get_fields().iter().for_each(|field| add(field, field.name(), &mut names));
    names
}

/// Whether pandas gives this name to an index that has none.
pub fn is_index(name: &str) -> bool {
    let level = name.strip_prefix("__index_level_").and_then(|rest| rest.strip_suffix("__"));
    level.is_some_and(|level| level.parse::<u32>().is_ok())
}

fn add(node: &Type, name: &str, names: &mut Vec<String>) {
    if node.is_primitive() {
        return names.push(name.into());
    }
    match (node.get_basic_info().converted_type(), repeated_child(node)) {
        (ConvertedType::LIST, Some(child)) => add(element(node, child), name, names),
        (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, Some(entry))
            if entry.is_group() && entry.get_fields().len() <= 2 =>
        {
            for (field, part) in entry.get_fields().iter().zip(["key", "value"]) {
                add(field, &format!("{name}.{part}"), names);
            }
        }
        _ => {
            for field in node.get_fields() {
                add(field, &format!("{name}.{}", field.name()), names);
            }
        }
    }
}

/// The only field of a group, if it is repeated.
fn repeated_child(group: &Type) -> Option<&Type> {
    let [child] = group.get_fields() else { return None };
    (child.get_basic_info().repetition() == Repetition::REPEATED).then_some(child)
}

/// In the older layouts the repeated child is the element, and does not wrap it. These are the
/// format's rules for telling them apart.
fn element<'a>(list: &Type, child: &'a Type) -> &'a Type {
    let is_element = child.is_primitive()
        || child.get_fields().len() != 1
        || repeated_child(child).is_some()
        || child.name() == "array"
        || child.name().strip_suffix("_tuple") == Some(list.name());
    if is_element { child } else { &child.get_fields()[0] }
}
