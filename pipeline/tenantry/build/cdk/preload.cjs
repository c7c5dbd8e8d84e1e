// Node.js loads this before a CDK app. A Python app gets it too, since jsii runs CDK in Node.js.
const fs = require("fs");
const Module = require("module");
const path = require("path");

const { TENANTRY_WORKSPACE, TENANTRY_FINGERPRINTS } = process.env;

// CDK_DEFAULT_ACCOUNT and CDK_DEFAULT_REGION hold these tokens. So whatever an app builds from
// them is filled in by CloudFormation in each tenant.
function defineTokens({ TokenMap }) {
  const pseudoParameters = { CDK_DEFAULT_ACCOUNT: "AWS::AccountId", CDK_DEFAULT_REGION: "AWS::Region" };
  for (const [key, name] of Object.entries(pseudoParameters)) {
    const token = { creationStack: [], resolve: () => ({ Ref: name }), toString: () => `\${Token[${key}]}` };
    TokenMap.instance().stringTokenMap.set(key, token);
  }
}

// The cloud assembly does not say which folder an asset came from, so this logs it with its hash.
// CDK hashes and copies each asset, which must not count as the app reading it: see workspace.py.
function traceAssets({ FileSystem }) {
  for (const method of ["fingerprint", "copyDirectory"]) {
    const original = FileSystem[method];
    FileSystem[method] = function (source, ...rest) {
      const real = fs.realpathSync(source);
      if (!real.startsWith(TENANTRY_WORKSPACE + path.sep)) return original.call(this, source, ...rest);
      const unread = filesIn(real).filter((file) => fs.statSync(file).atimeMs === 0);
      const hash = original.call(this, source, ...rest);
      for (const file of unread) fs.utimesSync(file, 0, fs.statSync(file).mtime);
      const entry = [hash ?? path.basename(rest[0]).replace(/^asset\./, ""), real];
      fs.appendFileSync(TENANTRY_FINGERPRINTS, JSON.stringify(entry) + "\n");
      return hash;
    };
  }
}

function filesIn(file) {
  const status = fs.lstatSync(file);
  if (!status.isDirectory()) return status.isFile() ? [file] : [];
  const names = fs.readdirSync(file).filter((name) => name !== "node_modules");
  return names.flatMap((name) => filesIn(path.join(file, name)));
}

// In v2 or v1. jsii's cache puts a version and a hash after the package's name.
const CORE_MODULE = /(?:aws-cdk-lib.*\/core|@aws-cdk\/core(?:\/\d[^/]*\/\w+)?)\/lib\/(.*)$/;
const HOOKS = { "private/token-map.js": defineTokens, "fs/index.js": traceAssets };
const load = Module.prototype.load;
Module.prototype.load = function (file) {
  load.call(this, file);
  const [, name] = CORE_MODULE.exec(file.replaceAll("\\", "/")) ?? [];
  HOOKS[name]?.(this.exports);
};
