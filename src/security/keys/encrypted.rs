//! Decrypts PKCS#8 private keys that are protected by a password.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::der::Decode;
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};

use crate::settings::Secret;

const TRIPLE_DES_KEY_BYTES: usize = 24;
const TRIPLE_DES_IV_BYTES: usize = 8;

const WRONG_PASSWORD: &str = "has an encrypted key, and ssl.key.password does not open it";
const UNSUPPORTED_ENCRYPTION: &str =
    "has a key in an encryption that kbroker lacks; convert it with: openssl pkcs8 -topk8 -v2 aes256";

/// Decrypts the key in `der` with the first of `passwords` that fits. The error is worded to follow a file's name.
pub(super) fn decrypt(der: &[u8], passwords: &[Secret]) -> Result<Vec<u8>, &'static str> {
    let mut passwords = passwords.iter().map(|password| password.0.as_str());

    // The pkcs8 crate knows the schemes of PKCS#5, but not the older ones of PKCS#12.
    if let Ok(encrypted) = EncryptedPrivateKeyInfoRef::try_from(der) {
        let key = passwords.find_map(|password| encrypted.decrypt(password).ok()).ok_or(WRONG_PASSWORD)?;
        return Ok(key.as_bytes().to_vec());
    }
    if let Ok(encrypted) = EncryptedPrivateKeyInfo::from_der(der)
        && encrypted.encryption_algorithm.oid == pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC
    {
        return passwords.find_map(|password| decrypt_triple_des(&encrypted, password)).ok_or(WRONG_PASSWORD);
    }
    Err(UNSUPPORTED_ENCRYPTION)
}

/// Decrypts a key from `openssl pkcs8 -v1 PBE-SHA1-3DES`, which is the usual way to make an encrypted key for Kafka.
fn decrypt_triple_des(encrypted: &EncryptedPrivateKeyInfo, password: &str) -> Option<Vec<u8>> {
    let parameters = encrypted.encryption_algorithm.parameters.as_ref()?;
    let Pkcs12PbeParams { salt, iterations } = parameters.decode_as().ok()?;
    let derive =
        |key_type, length| derive_key_utf8::<sha1::Sha1>(password, salt.as_bytes(), key_type, iterations, length).ok();
    let cipher_key = derive(Pkcs12KeyType::EncryptionKey, TRIPLE_DES_KEY_BYTES)?;
    let iv = derive(Pkcs12KeyType::Iv, TRIPLE_DES_IV_BYTES)?;

    let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&cipher_key, &iv).ok()?;
    let decrypted = cipher.decrypt_padded_vec::<Pkcs7>(encrypted.encrypted_data.as_bytes()).ok()?;

    // A wrong password can give valid padding by chance, so the result also has to parse as a key.
    let is_key = PrivateKeyInfoRef::from_der(&decrypted).is_ok();
    is_key.then_some(decrypted)
}
