//! The iteration order of Java's `HashMap`, which determines the JSON that Ranger writes.

/// Sorts `items` into the iteration order of a Java `HashMap` into which they were inserted in
/// their current order, under the keys that `get_key` returns.
pub fn sort_in_java_map_order<T>(items: &mut [T], get_key: impl Fn(&T) -> &str) {
    let bucket_count = (items.len() * 4).div_ceil(3).next_power_of_two().max(16);
    items.sort_by_key(|item| {
        let add_code_unit = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = get_key(item).encode_utf16().fold(0, add_code_unit);
        (hash ^ hash >> 16) as usize % bucket_count
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_changes_when_the_map_resizes_at_13_keys() {
        let sort_keys = |key_count| {
            let mut keys = ["a", "p", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
            sort_in_java_map_order(&mut keys[..key_count], |key| key);
            keys[..key_count].concat()
        };
        assert_eq!(sort_keys(12), "pabcdefghijk");
        assert_eq!(sort_keys(13), "abcdefghijklp");
    }
}
