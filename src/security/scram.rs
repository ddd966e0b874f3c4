//! Both sides of SCRAM (RFC 5802), without channel binding.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use crate::metadata::Credential;
use crate::protocol::{Str, Uuid};
use crate::settings::Mechanism;

/// Kafka's least, and what its tools choose.
pub(super) const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Far more than any broker asks for.
const MAX_ITERATIONS: NonZeroU32 = NonZeroU32::new(1 << 20).unwrap();

fn algorithms(mechanism: Mechanism) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        Mechanism::ScramSha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        _ => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
    }
}

pub(super) fn sign(mechanism: Mechanism, key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(mechanism).0, key), text).as_ref().to_vec()
}

pub(super) fn hash(mechanism: Mechanism, text: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(mechanism).0.digest_algorithm(), text).as_ref().to_vec()
}

pub(super) fn credential(mechanism: Mechanism, salted_password: &[u8], salt: &[u8], iterations: i32) -> Credential {
    let [client_key, server_key] = [b"Client Key", b"Server Key"].map(|text| sign(mechanism, salted_password, text));
    let (stored_key, server_key) = (hash(mechanism, &client_key).into(), server_key.into());
    Credential { iterations, salt: salt.to_vec().into(), stored_key, server_key }
}

/// Takes milliseconds.
fn salted(mechanism: Mechanism, password: &str, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
    let (hmac, pbkdf2) = algorithms(mechanism);
    let mut salted = vec![0; hmac.digest_algorithm().output_len()];
    pbkdf2::derive(pbkdf2, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

pub(super) fn derive(mechanism: Mechanism, password: &str, salt: &[u8], iterations: NonZeroU32) -> Credential {
    credential(mechanism, &salted(mechanism, password, salt, iterations), salt, iterations.get() as i32)
}

pub(super) fn is_of(mechanism: Mechanism, credential: &Credential, password: &str) -> bool {
    let derived =
        NonZeroU32::new(credential.iterations as u32).map(|it| derive(mechanism, password, &credential.salt, it));
    derived.is_some_and(|derived| derived.stored_key.ct_eq(&credential.stored_key).into())
}

/// The client's first message.
pub(super) struct Hello {
    pub user: Str,
    header: String,
    bare: String,
    nonce: String,
}

/// What was said up to the server's challenge.
pub(super) struct Challenge {
    pub hello: Hello,
    pub text: String,
    nonce: String,
}

fn unescape(name: &str) -> Option<String> {
    let escapes = name.matches("=2C").count() + name.matches("=3D").count();
    (!name.is_empty() && name.matches('=').count() == escapes).then(|| name.replace("=2C", ",").replace("=3D", "="))
}

impl Hello {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let message = str::from_utf8(message).ok()?;
        let [binding, acts_as, bare] = Vec::from_iter(message.splitn(3, ',')).try_into().ok()?;
        let mut fields = bare.split(',');
        let (user, nonce) = (unescape(fields.next()?.strip_prefix("n=")?)?, fields.next()?.strip_prefix("r=")?);
        let is_self = acts_as.is_empty() || acts_as.strip_prefix("a=").and_then(unescape).is_some_and(|it| it == user);
        // Any extension is passed over, but for that of delegation tokens, whose ids are no users.
        let is_plain = fields.all(|field| field.contains('=') && !field.eq_ignore_ascii_case("tokenauth=true"));
        (matches!(binding, "n" | "y") && is_self && is_plain && !nonce.is_empty()).then(|| Self {
            user: user.into(),
            header: message[..message.len() - bare.len()].into(),
            bare: bare.into(),
            nonce: nonce.into(),
        })
    }

    pub fn challenge(self, salt: &[u8], iterations: i32) -> Challenge {
        self.challenge_with(&Uuid::new_v4().simple().to_string(), salt, iterations)
    }

    fn challenge_with(self, own_nonce: &str, salt: &[u8], iterations: i32) -> Challenge {
        let nonce = format!("{}{own_nonce}", self.nonce);
        Challenge { text: format!("r={nonce},s={},i={iterations}", BASE64.encode(salt)), nonce, hello: self }
    }
}

impl Challenge {
    /// The server's last message, if the client's proves that it has the password.
    pub fn verify(&self, mechanism: Mechanism, credential: &Credential, message: &[u8]) -> Option<String> {
        let (answer, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
        let (mut fields, proof) = (answer.split(','), BASE64.decode(proof).ok()?);
        let (header, nonce) = (fields.next()?.strip_prefix("c=")?, fields.next()?.strip_prefix("r=")?);
        // librdkafka before 2.6.1 puts its own nonce before the whole once more.
        let is_ours = nonce == self.nonce || nonce.strip_prefix(&self.hello.nonce) == Some(&self.nonce);
        let transcript = format!("{},{},{answer}", self.hello.bare, self.text);
        let signature = sign(mechanism, &credential.stored_key, transcript.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(proof, signature)| proof ^ signature).collect();
        let is_proven = bool::from(hash(mechanism, &client_key).ct_eq(&credential.stored_key));
        (is_proven && is_ours && proof.len() == signature.len() && header == BASE64.encode(&self.hello.header))
            .then(|| format!("v={}", BASE64.encode(sign(mechanism, &credential.server_key, transcript.as_bytes()))))
    }
}

/// The first message, as a client makes it.
pub struct Greeting {
    bare: String,
    nonce: String,
}

impl Greeting {
    pub fn new(user: &str) -> Self {
        let nonce = Uuid::new_v4().simple().to_string();
        Self { bare: format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C")), nonce }
    }

    pub fn message(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// The last message, and the answer of a server that has the password too.
    pub fn answer(&self, mechanism: Mechanism, password: &str, challenge: &[u8]) -> Option<(String, String)> {
        let challenge = str::from_utf8(challenge).ok()?;
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let (nonce, salt) =
            (field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?, BASE64.decode(field("s=")?).ok()?);
        let iterations = field("i=")?.parse().ok().filter(|count| (ITERATIONS..=MAX_ITERATIONS).contains(count))?;
        let (salted, answer) = (salted(mechanism, password, &salt, iterations), format!("c=biws,r={nonce}"));
        let (keys, transcript) =
            (credential(mechanism, &salted, &salt, 0), format!("{},{challenge},{answer}", self.bare));
        let [signature, reply] =
            [&keys.stored_key, &keys.server_key].map(|key| sign(mechanism, key, transcript.as_bytes()));
        let proof: Vec<_> = sign(mechanism, &salted, b"Client Key")
            .iter()
            .zip(signature)
            .map(|(key, signature)| key ^ signature)
            .collect();
        Some((format!("{answer},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(reply))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example in RFC 7677.
    #[test]
    fn only_the_right_proof_gets_the_servers_signature() {
        const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let (mechanism, salt) = (Mechanism::ScramSha256, BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        let challenge = Hello::parse(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap().challenge_with(NONCE, &salt, 4096);
        let answer = format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let verify =
            |password| challenge.verify(mechanism, &derive(mechanism, password, &salt, ITERATIONS), answer.as_bytes());
        assert_eq!(verify("pencil").unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(verify("pen"), None);
    }

    #[test]
    fn a_first_message_may_have_extensions_and_escapes_but_no_other_identity() {
        assert_eq!(Hello::parse(b"n,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=x,trace=1").unwrap().user, "a,b=2C");
        for message in
            ["n,a=b,n=a,r=x", "p=tls-unique,,n=a,r=x", "n,,n=a=,r=x", "n,,n=a,r=", "n,,n=a,r=x,tokenauth=true"]
        {
            assert!(Hello::parse(message.as_bytes()).is_none(), "{message}");
        }
    }
}
