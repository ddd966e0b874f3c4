//! Private keys in PKCS#8 under a password.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::der::Decode;
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};

use crate::settings::Secret;

/// The problem is worded to follow the name of a file.
pub(super) fn decrypt(der: &[u8], passwords: &[Secret]) -> Result<Vec<u8>, &'static str> {
    let mut passwords = passwords.iter().map(|password| password.0.as_str());
    let key = match (EncryptedPrivateKeyInfoRef::try_from(der), EncryptedPrivateKeyInfo::from_der(der)) {
        (Ok(key), _) => passwords.find_map(|password| Some(key.decrypt(password).ok()?.as_bytes().to_vec())),
        (_, Ok(key)) if key.encryption_algorithm.oid == pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC => {
            passwords.find_map(|password| triple_des(&key, password))
        }
        _ => {
            return Err(
                "has a key in an encryption that kbroker lacks; convert it with: openssl pkcs8 -topk8 -v2 aes256",
            );
        }
    };
    key.ok_or("has an encrypted key, and ssl.key.password does not open it")
}

/// What `openssl pkcs8 -v1 PBE-SHA1-3DES` writes, which is how keys are made for Kafka.
fn triple_des(key: &EncryptedPrivateKeyInfo, password: &str) -> Option<Vec<u8>> {
    let Pkcs12PbeParams { salt, iterations } = key.encryption_algorithm.parameters.as_ref()?.decode_as().ok()?;
    let derive = |kind, bytes| derive_key_utf8::<sha1::Sha1>(password, salt.as_bytes(), kind, iterations, bytes).ok();
    let (secret, vector) = (derive(Pkcs12KeyType::EncryptionKey, 24)?, derive(Pkcs12KeyType::Iv, 8)?);
    let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&secret, &vector).ok()?;
    let plain = cipher.decrypt_padded_vec::<Pkcs7>(key.encrypted_data.as_bytes()).ok()?;
    PrivateKeyInfoRef::from_der(&plain).is_ok().then_some(plain)
}
