// Stands in for the package js-md5.
const md5 = (text) => require("crypto").createHash("md5").update(text).digest("hex");
module.exports = Object.assign(md5, { md5, hex: md5 });
