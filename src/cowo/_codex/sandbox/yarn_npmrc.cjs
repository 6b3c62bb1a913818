// Node loads this first. Yarn 1 reads every .npmrc above its folder, and stops at one that is
// hidden, so it is given the copy without tokens in that one's place.
const fs = require("fs");

function isHiddenNpmrc(path) {
  if (!String(path).endsWith(".npmrc")) return false;
  try {
    fs.closeSync(fs.openSync(path, "r"));
    return false;
  } catch (error) {
    return error.code === "EACCES" || error.code === "EPERM";
  }
}

if (/yarn[^/]*$/.test(process.argv[1])) {
  const { readFile } = fs;
  const copy = process.env.NPM_CONFIG_USERCONFIG;
  fs.readFile = (path, ...rest) => readFile(isHiddenNpmrc(path) ? copy : path, ...rest);
}
