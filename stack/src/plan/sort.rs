//! Sorting a plan's tables in little code.

/// The library's sort takes 2 KiB of code for each type. Firmware that does not forward has a few
/// entries and little room, so it sorts by insertion.
pub(super) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if cfg!(any(feature = "std", feature = "forwarding")) {
        items.sort_unstable_by_key(key);
    } else {
        insert_each(items, key);
    }
}

fn insert_each<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for mut place in 1..items.len() {
        while place > 0 && key(&items[place]) < key(&items[place - 1]) {
            items.swap(place, place - 1);
            place -= 1;
        }
    }
}

#[test]
fn insertion_sorts() {
    let mut items = [3, 9, 1, 3, 0, 7];
    insert_each(&mut items, |&item| item);
    assert_eq!(items, [0, 1, 3, 3, 7, 9]);
}
