//! The key of a job that was given none.

const ALPHABET: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// Redis holds a key several times, and fits 14 bytes in its smallest allocation for one.
const LENGTH: usize = 14;

/// Letters and digits, about 83 bits.
pub fn random_key() -> String {
    let mut key = String::with_capacity(LENGTH);
    for mut bits in rand::random::<[u64; 2]>() {
        for _ in 0..LENGTH / 2 {
            key.push(ALPHABET[(bits % 62) as usize].into());
            bits /= 62;
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_key_is_short_and_safe_in_urls_and_command_lines() {
        let key = random_key();
        assert!(key.len() == 14 && key.bytes().all(|byte| byte.is_ascii_alphanumeric()), "{key}");
        assert_ne!(key, random_key());
    }
}
