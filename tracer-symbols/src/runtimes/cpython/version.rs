//! Tells which CPython a binary holds.

use std::fmt;

use crate::runtimes::Binary;

#[derive(Clone, Copy, Debug)]
pub(super) struct Version {
    pub minor: u32,
    /// `PY_VERSION_HEX`, which versions before 3.11 do not export.
    pub hex: Option<u32>,
}

impl Version {
    /// Returns `None` for a version before 3.9, or after 3.
    pub(super) fn of(binary: &Binary) -> Option<Self> {
        if let Some(symbol) = binary.symbol("Py_Version") {
            let hex = u32::from_le_bytes(binary.elf.read_loaded(binary.file, symbol.address)?);
            return (hex >> 24 == 3).then_some(Self { minor: hex >> 16 & 0xff, hex: Some(hex) });
        }
        // Each of these functions was new in its version.
        let news = [("PyIter_Send", 10), ("PyCMethod_New", 9)];
        let (_, minor) = news.into_iter().find(|(name, _)| binary.symbol(name).is_some())?;
        Some(Self { minor, hex: None })
    }

    /// Structures still change in alphas and betas.
    pub(super) fn is_settled(self) -> bool {
        self.hex.is_none_or(|hex| hex >> 4 & 0xf >= 0xc)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CPython 3.{}", self.minor)?;
        let Some(hex) = self.hex else { return Ok(()) };
        write!(f, ".{}", hex >> 8 & 0xff)?;
        match hex >> 4 & 0xf {
            0xa => write!(f, "a{}", hex & 0xf),
            0xb => write!(f, "b{}", hex & 0xf),
            0xc => write!(f, "rc{}", hex & 0xf),
            _ => Ok(()),
        }
    }
}
