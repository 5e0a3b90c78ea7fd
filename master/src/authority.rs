//! The cluster's certificate authority, and the certificates that the master issues to itself.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use ring::hmac;
use rustls::pki_types::PrivateKeyDer;
use serde::{Deserialize, Serialize};
use tender_protocol::io::{files, quic};
use tender_protocol::messages::Secret;

const FORMAT: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// How often the master issues itself a new certificate.
pub(crate) const RENEWAL: Duration = DAY;
const CERTIFICATE_LIFE: Duration = DAY.saturating_mul(90);
/// Access files pin the authority, so it must outlast them.
const AUTHORITY_LIFE: Duration = DAY.saturating_mul(100 * 365);

#[derive(Serialize, Deserialize)]
pub(crate) struct Authority {
    format: u32,
    certificate: String,
    key: Secret,
}

impl Authority {
    pub(crate) fn load_or_create(path: &Path) -> Result<Self> {
        if let Some(content) = files::read_if_present(path)? {
            // The parser's own message would quote the key.
            let authority = toml::from_slice::<Authority>(&content).ok();
            let authority =
                authority.with_context(|| format!("{} is damaged; restore it", path.display()))?;
            let format = authority.format;
            ensure!(format <= FORMAT, "{} has format {format}, from a newer release", path.display());
            return Ok(authority);
        }
        let key = new_key()?;
        let certificate = authority_params().self_signed(&key)?.pem();
        let authority = Authority { format: FORMAT, certificate, key: Secret(key.serialize_pem()) };
        files::write_private(path, toml::to_string_pretty(&authority)?.as_bytes())?;
        Ok(authority)
    }

    pub(crate) fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    /// Settings with a newly issued certificate.
    pub(crate) fn server_config(&self, silence: Duration) -> Result<quinn::ServerConfig> {
        let mut params = valid_for(CERTIFICATE_LIFE, CertificateParams::new([quic::SERVER_NAME.to_owned()])?);
        params.distinguished_name.push(DnType::CommonName, "Tender master");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (key, issuer) = (new_key()?, Issuer::new(authority_params(), KeyPair::from_pem(&self.key.0)?));
        let certificate = params.signed_by(&key, &issuer)?;
        Ok(quic::server_config(
            certificate.into(),
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            silence,
        )?)
    }

    /// Settings whose keys are the same at every start. A restarted master can then reset its old
    /// connections at their first packet, and peers need not wait for them to time out.
    pub(crate) fn endpoint_config(&self) -> quinn::EndpointConfig {
        let reset_key = hmac::Key::new(hmac::HMAC_SHA256, self.key.derive("stateless reset").0.as_bytes());
        let id_key =
            self.key.derive("connection ids").digest().0.first_chunk().copied().map_or(0, u64::from_le_bytes);
        let mut config = quinn::EndpointConfig::new(Arc::new(reset_key));
        config.cid_generator(move || Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(id_key)));
        config
    }
}

/// The default is P-384, which is slow in ring.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

/// The name here is part of the stored format: issued certificates must name the stored one's subject.
fn authority_params() -> CertificateParams {
    let mut params = valid_for(AUTHORITY_LIFE, CertificateParams::default());
    params.distinguished_name.push(DnType::CommonName, "Tender cluster authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn valid_for(life: Duration, mut params: CertificateParams) -> CertificateParams {
    // A day early, for peers whose clocks are behind.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + life).into();
    params
}
