//! Counts the shows and clicks of items in a hash map on the device.
//!
//! Every call takes a batch of keys, as a host slice or a device buffer.

use warpstore::map::HashMap;
use warpstore::{Buffer, Device, Result};

const ITEMS: u64 = 1000;
const EVENTS: u64 = 100_000;

fn main() -> Result<()> {
    let stream = Device::auto()?.stream()?;
    // A value is any plain data: here an item's shows and clicks. The map grows as keys arrive.
    let mut map = HashMap::<u64, [u32; 2]>::new(&stream)?;
    let items = Vec::from_iter(0..ITEMS);
    map.insert(&stream, &items, &vec![[0, 0]; items.len()])?;

    // The items are shown in turn, and item `i` is clicked in its first `i` shows.
    let shown = Vec::from_iter((0..EVENTS).map(|event| event % ITEMS));
    let counts = (0..EVENTS).map(|event| [1, u32::from(event / ITEMS < event % ITEMS)]);
    let shown = Buffer::from_slice(&stream, &shown)?;
    let counts = Buffer::from_slice(&stream, &Vec::from_iter(counts))?;
    // `add` sums the values of a key that repeats. With buffers it only queues the work.
    map.add(&stream, &shown, &counts)?;
    map.erase(&stream, &[5])?;

    // An absent key gets the flag 0, and its value is left as it is.
    let (asked, mut values, mut found) = ([3, 42, 5], [[0; 2]; 3], [0; 3]);
    map.get(&stream, &asked, &mut values, &mut found)?;
    for ((item, [shows, clicks]), found) in asked.into_iter().zip(values).zip(found) {
        match found {
            0 => println!("Item {item} is not in the map."),
            _ => println!("Item {item} has {clicks} clicks in {shows} shows."),
        }
    }
    assert_eq!((values, found), ([[100, 3], [100, 42], [0, 0]], [1, 1, 0]));
    assert_eq!(map.len(&stream)?, items.len() - 1);
    Ok(())
}
